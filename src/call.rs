//! Which entry point the program used, and from where.

/// An entry point of the allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Function {
    /// `malloc`.
    Malloc,
    /// `calloc`.
    Calloc,
    /// `realloc` or `reallocarray`.
    Realloc,
    /// `aligned_alloc`, `posix_memalign`, `memalign`, `valloc` or `pvalloc`.
    Aligned,
    /// `free` and its sized forms.
    Free,
    /// `operator new`.
    New,
    /// `operator new[]`.
    NewArray,
    /// `operator delete`.
    Delete,
    /// `operator delete[]`.
    DeleteArray,
    /// Rust's `alloc`.
    RustAlloc,
    /// Rust's `alloc_zeroed`.
    RustAllocZeroed,
    /// Rust's `realloc`.
    RustRealloc,
    /// Rust's `dealloc`.
    RustDealloc,
    /// A check of a whole heap, or another call on a heap's handle.
    Check,
}

impl Function {
    /// The name that reports use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Calloc => "calloc",
            Self::Realloc | Self::RustRealloc => "realloc",
            Self::Aligned => "aligned_alloc",
            Self::Free => "free",
            Self::New => "operator new",
            Self::NewArray => "operator new[]",
            Self::Delete => "operator delete",
            Self::DeleteArray => "operator delete[]",
            Self::RustAlloc => "alloc",
            Self::RustAllocZeroed => "alloc_zeroed",
            Self::RustDealloc => "dealloc",
            Self::Check => "a heap check",
        }
    }

    pub(crate) fn family(self) -> Family {
        match self {
            Self::New | Self::Delete => Family::New,
            Self::NewArray | Self::DeleteArray => Family::NewArray,
            _ => Family::Malloc,
        }
    }

    pub(crate) fn zeroes(self) -> bool {
        matches!(self, Self::Calloc | Self::RustAllocZeroed)
    }

    pub(crate) fn is_rusts(self) -> bool {
        matches!(self, Self::RustAlloc | Self::RustAllocZeroed) || self.has_layout()
    }

    /// Whether it is given a `Layout`, which is always checked.
    pub(crate) fn has_layout(self) -> bool {
        matches!(self, Self::RustDealloc | Self::RustRealloc)
    }
}

/// How a block was allocated, and so how it must be freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Malloc,
    New,
    NewArray,
}

/// Set in a `caller` that is a place in the stack rather than a return address.
pub(crate) const BOUNDARY: usize = 1 << 63;

/// One call by the program. It fits in two registers.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The return address. If that must be found by unwinding, it is zero, or a place in the stack with its top
    /// bit set.
    pub caller: usize,
    /// What was called.
    pub function: Function,
}

impl Call {
    pub(crate) fn return_address(self) -> Option<usize> {
        Some(self.caller).filter(|&caller| is_return_address(caller))
    }
}

pub(crate) fn is_return_address(caller: usize) -> bool {
    caller != 0 && caller & BOUNDARY == 0
}
