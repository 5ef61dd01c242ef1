//! Heaps with a name and options of their own.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;

use crate::call::Function;
use crate::fault::Fault;
use crate::global::{call, with_layout};
use crate::heap::process;
use crate::heap::registry::Entered;
use crate::heap::{Change, Handle, MAX_NAME, Name, calls, wait_for_postponed};
use crate::options::{BUILT_IN, OptionError, Options};
use crate::sys::{Abandoned, tls};

/// A heap. Dropping it frees all its blocks.
///
/// ```
/// use core::alloc::Layout;
/// use slimguard::{Heap, Options};
///
/// let heap = Heap::new("parser", Options::new().with_limit(1 << 20))?;
/// assert!(heap.allocate(Layout::new::<[u8; 100]>()).is_some());
/// assert!(heap.allocate(Layout::new::<[u8; 2 << 20]>()).is_none());
/// # Ok::<(), slimguard::HeapError>(())
/// ```
#[derive(Debug)]
pub struct Heap {
    pub(crate) handle: Handle,
}

/// Tells heaps apart. Unlike a [`Heap`], it gives no access to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeapId(pub(crate) Handle);

/// Why a heap could not be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeapError {
    /// The name is longer than 63 bytes.
    NameTooLong,
    /// There is no memory, or 32,767 named heaps exist already.
    OutOfMemory,
}

impl fmt::Display for HeapError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NameTooLong => write!(out, "a heap's name has at most {MAX_NAME} bytes"),
            Self::OutOfMemory => out.write_str("there is no room for another heap"),
        }
    }
}

impl core::error::Error for HeapError {}

/// A copy of a heap's name.
#[derive(Clone, Copy)]
pub struct HeapName(Name);

impl core::ops::Deref for HeapName {
    type Target = str;
    fn deref(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for HeapName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, out)
    }
}

impl fmt::Debug for HeapName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, out)
    }
}

impl Heap {
    /// Creates a heap. `SLIMGUARD_OPTIONS` does not apply to it; to follow the process, pass
    /// `Heap::global().options()`.
    pub fn new(name: &str, options: Options) -> Result<Self, HeapError> {
        let name = Name::new(name).ok_or(HeapError::NameTooLong)?;
        let handle = process::start(None).and_then(|all| all.heaps.create(name, &options));
        Ok(Self { handle: handle.ok_or(HeapError::OutOfMemory)? })
    }

    /// The default heap, which [`SlimGuard`](crate::SlimGuard) allocates in.
    pub fn global() -> &'static Self {
        static GLOBAL: Heap = Heap { handle: Handle::DEFAULT };
        &GLOBAL
    }

    /// Holds the heap, or reports that it was destroyed, which only C can bring about.
    fn enter(&self) -> Option<Entered> {
        let process = process::start(None)?;
        let report = |fault: &Fault| process.raise(None, fault, call(Function::Check));
        tls::with(|thread| process.enter(self.handle, thread).inspect_err(report).ok())
    }

    /// Returns whether the heap still exists, and reports a fault if it doesn't.
    pub(crate) fn check_exists(&self) -> bool {
        self.enter().is_some()
    }

    /// A use of [`Heap::global`] before any [`SlimGuard`](crate::SlimGuard) gives it the built-in options.
    fn first_options(&self) -> Option<&'static Options> {
        if self.handle == Handle::DEFAULT { Some(&BUILT_IN) } else { None }
    }

    fn change_options(&self, change: Change) -> Result<(), OptionError> {
        process::start(self.first_options());
        self.enter().map_or(Ok(()), |heap| heap.change_options(change))
    }

    /// What queries say of this heap's blocks.
    pub fn id(&self) -> HeapId {
        HeapId(self.handle)
    }

    /// The name that reports use.
    pub fn name(&self) -> HeapName {
        HeapName(self.enter().map_or(Name::EMPTY, |heap| heap.name()))
    }

    /// The options in force.
    pub fn options(&self) -> Options {
        self.enter().map_or(BUILT_IN, |heap| heap.options())
    }

    /// Replaces the options, all or nothing. Those that shape slots can't change, and none can
    /// after `lock=on`.
    pub fn set_options(&self, options: Options) -> Result<(), OptionError> {
        self.change_options(&|_| Ok(options))
    }

    /// Changes options as `SLIMGUARD_OPTIONS` would, all or nothing.
    pub fn configure(&self, text: &str) -> Result<(), OptionError> {
        self.change_options(&|options| options.parse(text))
    }

    /// Allocates a block, which lasts until it is freed or the heap is reset or dropped.
    #[inline]
    pub fn allocate(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.allocate_as(Function::RustAlloc, layout)
    }

    /// Like [`allocate`](Self::allocate), but the block is zeroed.
    #[inline]
    pub fn allocate_zeroed(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.allocate_as(Function::RustAllocZeroed, layout)
    }

    #[inline(always)]
    fn allocate_as(&self, function: Function, layout: Layout) -> Option<NonNull<u8>> {
        let options = self.first_options();
        NonNull::new(calls::allocate_in(self.handle, layout.into(), call(function), options))
    }

    /// Gives a block a new size and alignment, within the heap that it belongs to. `None` leaves
    /// it as it was.
    ///
    /// # Safety
    /// The caller owns the block, and if this succeeds, doesn't use its old address again.
    #[inline]
    pub unsafe fn reallocate(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: as the caller promised.
        let argument = unsafe { with_layout(block.as_ptr(), old) };
        NonNull::new(calls::resize(argument, new.into(), call(Function::RustRealloc), None))
    }

    /// Frees a block. The global allocator's `dealloc` does the same for any heap's block.
    ///
    /// # Safety
    /// The caller owns the block, and doesn't use it again.
    #[inline]
    pub unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: as the caller promised.
        let argument = unsafe { with_layout(block.as_ptr(), layout) };
        calls::free(argument, call(Function::RustDealloc), None);
    }

    /// Runs `work` with this as the thread's current heap, where the global allocator then
    /// allocates. The heap has to be static, since any such block may outlive `work`.
    pub fn scope<T>(&'static self, work: impl FnOnce() -> T) -> T {
        // SAFETY: a heap that is borrowed for ever is never reset or dropped.
        unsafe { self.scope_unchecked(work) }
    }

    /// Like [`scope`](Self::scope), for a heap that will be reset or dropped.
    ///
    /// # Safety
    /// No block that `work` allocates is used or freed after that. Beware of those that libraries
    /// keep for themselves, such as the buffer of standard output.
    pub unsafe fn scope_unchecked<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Handle);
        impl Drop for Restore {
            fn drop(&mut self) {
                process::set_current(self.0);
            }
        }
        process::start(None);
        let _restore = process::set_current(self.handle).map(Restore);
        work()
    }

    /// Gives the empty pages back to the kernel, and returns about how many bytes that was.
    pub fn trim(&self) -> usize {
        self.enter().map_or(0, |heap| process::trim(heap, call(Function::Check)))
    }

    /// Checks every canary and freed slot now. Each piece of damage is a fault; the result is
    /// their number.
    pub fn check(&self) -> usize {
        let (process, call) = (process::start(None), call(Function::Check));
        tls::with(|thread| process.map_or(0, |process| process.check(self.handle, thread, call)))
    }

    /// Frees all blocks at once, and keeps the name and options.
    pub fn reset(&mut self) {
        self.clear(false);
    }

    fn clear(&mut self, destroy: bool) {
        let Some(process) = process::get().filter(|_| self.handle != Handle::DEFAULT) else {
            return;
        };
        // SAFETY: safe code reaches a block only through a borrow of the heap, and none is left.
        let abandoned = unsafe { Abandoned::new(self.handle.0 as u32) };
        if !process.heaps.clear(self.handle, &abandoned, destroy, wait_for_postponed) {
            process.raise(None, &self.handle.fault(), call(Function::Check));
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.clear(true);
    }
}

#[cfg(feature = "allocator-api2")]
mod allocator {
    use core::alloc::Layout;
    use core::ptr::NonNull;

    use allocator_api2::alloc::{AllocError, Allocator};

    use super::Heap;

    type Outcome = Result<NonNull<[u8]>, AllocError>;

    fn outcome(block: Option<NonNull<u8>>, layout: Layout) -> Outcome {
        Ok(NonNull::slice_from_raw_parts(block.ok_or(AllocError)?, layout.size()))
    }

    // SAFETY: blocks last until the heap is reset or dropped, which the borrow prevents.
    unsafe impl Allocator for &Heap {
        fn allocate(&self, layout: Layout) -> Outcome {
            outcome(Heap::allocate(self, layout), layout)
        }

        fn allocate_zeroed(&self, layout: Layout) -> Outcome {
            outcome(Heap::allocate_zeroed(self, layout), layout)
        }

        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: the trait's contract is the same.
            unsafe { Heap::deallocate(self, block, layout) }
        }

        unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: the trait's contract is the same.
            outcome(unsafe { self.reallocate(block, old, new) }, new)
        }

        unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: the trait's contract is the same.
            outcome(unsafe { self.reallocate(block, old, new) }, new)
        }
    }
}
