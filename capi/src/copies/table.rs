//! The list of checked functions, and their installation.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use allocator::CheckCopies;
use allocator::raw::{self, Hook};
use libc::wchar_t;

#[cfg(native_asm)]
use super::variadic;
use super::{format, io, memory, strings};

/// Each row has a replacement and the names that it stands for. It is given the place of the name
/// in the table as its first generic argument.
macro_rules! table {
    ($($(#[$only:meta])? $module:ident::$function:ident $parameters:tt: $($name:ident)+;)*) => {
        /// A place in the table.
        #[expect(non_camel_case_types, reason = "each is named as its function")]
        #[allow(dead_code, reason = "without assembly, some functions have no replacement")]
        pub(super) enum Id { $($($name,)+)* End }

        const fn hooks() -> [Hook; Id::End as usize] {
            let mut hooks = [const { Hook::NONE }; Id::End as usize];
            $($(#[$only])? {$(
                hooks[Id::$name as usize] = table!(@hook $module::$function $parameters $name);
            )+})*
            hooks
        }
    };
    (@hook $module:ident::$function:ident ($($parameter:ty)?) $name:ident) => {{
        extern "C" fn replacement() -> *const () {
            $module::$function::<{ Id::$name as usize } $(, $parameter)?> as *const ()
        }
        Hook::new(stringify!($name), replacement)
    }};
}

table! {
    memory::quick_copy(): memcpy memmove;
    memory::quick_fill(): memset;
    memory::copy(u8): mempcpy __mempcpy __memcpy_chk __memmove_chk __mempcpy_chk;
    memory::copy(wchar_t): wmemcpy wmemmove wmempcpy __wmemcpy_chk __wmemmove_chk __wmempcpy_chk;
    memory::fill(u8): __memset_chk;
    memory::fill(wchar_t): wmemset __wmemset_chk;

    strings::copy(u8): strcpy stpcpy __stpcpy __strcpy_chk __stpcpy_chk;
    strings::copy(wchar_t): wcscpy wcpcpy __wcscpy_chk __wcpcpy_chk;
    strings::copy_padded(u8): strncpy stpncpy __stpncpy __strncpy_chk __stpncpy_chk;
    strings::copy_padded(wchar_t): wcsncpy wcpncpy __wcsncpy_chk __wcpncpy_chk;
    strings::copy_cut(u8): strlcpy __strlcpy_chk;
    strings::copy_cut(wchar_t): wcslcpy __wcslcpy_chk;
    strings::append(u8): strcat __strcat_chk;
    strings::append(wchar_t): wcscat __wcscat_chk;
    strings::append_at_most(u8): strncat __strncat_chk;
    strings::append_at_most(wchar_t): wcsncat __wcsncat_chk;
    strings::append_cut(u8): strlcat __strlcat_chk;
    strings::append_cut(wchar_t): wcslcat __wcslcat_chk;

    format::with_list(format::Unbounded): vsprintf;
    format::with_list(format::Bounded): vsnprintf;
    format::with_list(format::FortifiedUnbounded): __vsprintf_chk;
    format::with_list(format::FortifiedBounded): __vsnprintf_chk;
    #[cfg(native_asm)] variadic::print(format::Unbounded): sprintf;
    #[cfg(native_asm)] variadic::print(format::Bounded): snprintf;
    #[cfg(native_asm)] variadic::print(format::FortifiedUnbounded): __sprintf_chk;
    #[cfg(native_asm)] variadic::print(format::FortifiedBounded): __snprintf_chk;

    io::read(): read pread pread64;
    io::read_fortified(): __read_chk;
    io::pread_fortified(): __pread_chk __pread64_chk;
    io::recv(): recv;
    io::recv_fortified(): __recv_chk;
    io::fread(): fread fread_unlocked;
    io::fread_fortified(): __fread_chk __fread_unlocked_chk;
    io::fgets(): fgets fgets_unlocked;
    io::fgets_fortified(): __fgets_chk __fgets_unlocked_chk;

    // From here on, the functions only read their buffer.
    io::write(): write send;
    io::fwrite(): fwrite fwrite_unlocked;
}

/// Linux starts the main stack with 128 KiB below the arguments, and never unmaps it. This leaves
/// room for the random gap between those and the auxiliary values.
const FIRST_STACK: usize = 96 << 10;

struct Table {
    checks_reads: AtomicBool,
    /// Where the [`FIRST_STACK`] bytes start, unless reads are checked.
    first_stack: AtomicUsize,
    hooks: [Hook; Id::End as usize],
}

/// The loader makes this section read-only, and so it is again once [`install`] has filled it in.
#[unsafe(link_section = ".data.rel.ro")]
static TABLE: Table = Table {
    checks_reads: AtomicBool::new(false),
    first_stack: AtomicUsize::new(0),
    hooks: hooks(),
};

#[inline(always)]
pub(super) fn checks_reads() -> bool {
    TABLE.checks_reads.load(Relaxed)
}

/// Whether a copy to `address` is known to need no lookup, as most to a local variable are.
#[inline(always)]
pub(super) fn needs_no_lookup(address: usize) -> bool {
    address.wrapping_sub(TABLE.first_stack.load(Relaxed)) < FIRST_STACK
}

#[inline(always)]
pub(super) fn hook(id: usize) -> &'static Hook {
    &TABLE.hooks[id]
}

/// The first `malloc` would be too early: it can come before the loader has bound every module.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static AT_START: extern "C" fn() = install;

/// Puts the functions that `check_copies` asks for in front of libc's.
extern "C" fn install() {
    if !crate::hand_back::is_serving() {
        return;
    }
    raw::start();
    let (end, reads) = match raw::copy_checks() {
        Some(CheckCopies::Writes) => (Id::write, false),
        Some(CheckCopies::All) => (Id::End, true),
        _ => return,
    };
    // SAFETY: it has no preconditions.
    let stack_top = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
    let set_mode = || match reads {
        true => TABLE.checks_reads.store(true, Relaxed),
        false => TABLE.first_stack.store(stack_top.saturating_sub(FIRST_STACK), Relaxed),
    };
    // SAFETY: each replacement keeps the contract of its name, on the processors that this is built for.
    unsafe { raw::interpose(&TABLE.hooks[..end as usize], set_mode) }
}
