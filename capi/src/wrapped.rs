//! The functions of libc's that the library exports only to do something before or after them, and the table
//! of the functions that they pass their calls on to.
//!
//! The shared library exports them under libc's names. The archive can't, because in a static program they
//! would displace the very functions that they call. It has them under names of its own, to which
//! `-lslimguard-copies` binds libc's in a dynamic program.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};

use allocator::raw;
use libc::wchar_t;

use crate::copies::{self, format, io, memory, streams, strings, variadic};
use crate::signals;

/// Each row has a function of ours and the names that it stands for. It is given the place of the name
/// in the table as its first generic argument. Those that are `by_hand` are exported
/// where they are defined.
macro_rules! table {
    ($(
        $(#[$only:meta])? $kind:ident $($module:ident::$function:ident $parameters:tt)?: $names:tt;
    )*) => {
        table!(@places $($names)*);
        $($(#[$only])? table!(@$kind $($module::$function $parameters)? $names);)*
    };
    (@places $([$($name:ident)+])*) => {
        /// A place in the table.
        #[expect(non_camel_case_types, reason = "each is named as its function")]
        #[allow(dead_code, reason = "which are exported depends on the target")]
        pub(crate) enum Id { $($($name,)+)* End }

        pub(crate) const NAMES: [&str; Id::End as usize] = [$($(stringify!($name),)+)*];
    };
    (@by_hand $names:tt) => {};
    (@stubs $module:ident::$function:ident $parameters:tt [$($name:ident)+]) => {
        $(table!(@stub $module::$function $parameters $name);)+
    };
    (@stub $module:ident::$function:ident ($($parameter:ty)?) $name:ident) => {
        #[unsafe(naked)]
        #[unsafe(export_name = wrapper_name!($name))]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                start_of_stub!(),
                by_arch!("jmp {}", "b {}"),
                ".cfi_endproc",
                sym $module::$function::<{ Id::$name as usize } $(, $parameter)?>,
            )
        }
    };
}

table! {
    by_hand: [memcpy memmove memset];
    stubs memory::copy(u8): [mempcpy];
    stubs memory::copy(wchar_t): [wmemcpy wmemmove];
    stubs memory::fill(wchar_t): [wmemset];

    stubs strings::copy(u8): [strcpy stpcpy];
    stubs strings::copy(wchar_t): [wcscpy wcpcpy];
    stubs strings::copy_padded(u8): [strncpy stpncpy];
    stubs strings::copy_padded(wchar_t): [wcsncpy wcpncpy];
    stubs strings::append(u8): [strcat];
    stubs strings::append(wchar_t): [wcscat];
    stubs strings::append_at_most(u8): [strncat];
    stubs strings::append_at_most(wchar_t): [wcsncat];
    stubs strings::copy_cut(u8): [strlcpy];
    stubs strings::append_cut(u8): [strlcat];

    stubs format::with_list(format::Unbounded): [vsprintf];
    stubs format::with_list(format::Bounded): [vsnprintf];
    stubs variadic::print(format::Unbounded): [sprintf];
    stubs variadic::print(format::Bounded): [snprintf];

    stubs io::read(): [read pread];
    stubs io::recv(): [recv];
    stubs io::write(): [write pwrite send sendto];
    stubs streams::fread(): [fread fread_unlocked];
    stubs streams::fgets(): [fgets fgets_unlocked];
    stubs streams::fwrite(): [fwrite fwrite_unlocked];

    stubs self::start_main(): [__libc_start_main];
    stubs signals::sigaction(): [sigaction];
    stubs signals::signal(): [signal bsd_signal sigset];
    // The second is what `signal` stands for in strict ISO C.
    #[cfg(target_env = "gnu")] stubs signals::signal(): [sysv_signal __sysv_signal];
    #[cfg(target_env = "gnu")] stubs signals::sigaction(): [__sigaction];

    #[cfg(target_env = "gnu")] stubs memory::copy(u8): [__mempcpy __memcpy_chk __memmove_chk __mempcpy_chk];
    #[cfg(target_env = "gnu")] stubs memory::copy(wchar_t): [wmempcpy __wmemcpy_chk __wmemmove_chk __wmempcpy_chk];
    #[cfg(target_env = "gnu")] stubs memory::fill(u8): [__memset_chk];
    #[cfg(target_env = "gnu")] stubs memory::fill(wchar_t): [__wmemset_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy(u8): [__stpcpy __strcpy_chk __stpcpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy(wchar_t): [__wcscpy_chk __wcpcpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy_padded(u8): [__stpncpy __strncpy_chk __stpncpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy_padded(wchar_t): [__wcsncpy_chk __wcpncpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::append(u8): [__strcat_chk];
    #[cfg(target_env = "gnu")] stubs strings::append(wchar_t): [__wcscat_chk];
    #[cfg(target_env = "gnu")] stubs strings::append_at_most(u8): [__strncat_chk];
    #[cfg(target_env = "gnu")] stubs strings::append_at_most(wchar_t): [__wcsncat_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy_cut(u8): [__strlcpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::copy_cut(wchar_t): [wcslcpy __wcslcpy_chk];
    #[cfg(target_env = "gnu")] stubs strings::append_cut(u8): [__strlcat_chk];
    #[cfg(target_env = "gnu")] stubs strings::append_cut(wchar_t): [wcslcat __wcslcat_chk];
    #[cfg(target_env = "gnu")] stubs format::with_list(format::FortifiedUnbounded): [__vsprintf_chk];
    #[cfg(target_env = "gnu")] stubs format::with_list(format::FortifiedBounded): [__vsnprintf_chk];
    #[cfg(target_env = "gnu")] stubs variadic::print(format::FortifiedUnbounded): [__sprintf_chk];
    #[cfg(target_env = "gnu")] stubs variadic::print(format::FortifiedBounded): [__snprintf_chk];
    #[cfg(target_env = "gnu")] stubs io::read(): [pread64];
    #[cfg(target_env = "gnu")] stubs io::read_fortified(): [__read_chk];
    #[cfg(target_env = "gnu")] stubs io::pread_fortified(): [__pread_chk __pread64_chk];
    #[cfg(target_env = "gnu")] stubs io::recv_fortified(): [__recv_chk];
    #[cfg(target_env = "gnu")] stubs io::write(): [pwrite64];
    #[cfg(target_env = "gnu")] stubs streams::fread_fortified(): [__fread_chk __fread_unlocked_chk];
    #[cfg(target_env = "gnu")] stubs streams::fgets_fortified(): [__fgets_chk __fgets_unlocked_chk];
}

/// It fills the largest page that the processor may have, which is read-only after start-up.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(not(target_arch = "x86_64"), repr(align(65536)))]
pub(crate) struct Table {
    pub(crate) copies: copies::Settings,
    next: [AtomicUsize; NAMES.len()],
    /// Whether that is another library's function, which expects to see every call.
    is_wrapped: [AtomicBool; NAMES.len()],
    /// libc's own [`PRINTERS`].
    printers: [AtomicUsize; 2],
}

pub(crate) static TABLE: Table = Table {
    copies: copies::Settings::new(),
    next: [const { AtomicUsize::new(0) }; NAMES.len()],
    is_wrapped: [const { AtomicBool::new(false) }; NAMES.len()],
    printers: [const { AtomicUsize::new(0) }; 2],
};

/// What every checked form of `sprintf` is made of. Another library's `vsnprintf` would not have got its call.
const PRINTERS: [&str; 2] = ["vsnprintf", "__vsnprintf_chk"];

const EMPTY: u8 = 0;
const FILLING: u8 = 1;
const FULL: u8 = 2;
static STATE: AtomicU8 = AtomicU8::new(EMPTY);

/// The function that takes a call from ours, if it is already known.
#[inline(always)]
pub(crate) fn known_next(id: usize) -> Option<usize> {
    Some(TABLE.next[id].load(Relaxed)).filter(|&address| address != 0)
}

/// The function that takes a call from ours.
///
/// # Safety
/// `F` is the type of a pointer to that function, or an address.
#[inline(always)]
pub(crate) unsafe fn next<F: Copy>(id: usize) -> F {
    // SAFETY: as the caller promised.
    unsafe { core::mem::transmute_copy(&known_next(id).unwrap_or_else(|| find(id))) }
}

/// libc's own `vsnprintf`, or its fortified form.
pub(crate) fn printer(is_fortified: bool) -> Option<usize> {
    let which = usize::from(is_fortified);
    let known = Some(TABLE.printers[which].load(Relaxed)).filter(|&address| address != 0);
    known.or_else(|| raw::libc_definition(PRINTERS[which]))
}

pub(crate) fn is_wrapped(id: usize) -> bool {
    fill();
    TABLE.is_wrapped[id].load(Relaxed)
}

/// Another library's constructor may call before ours has run, and filling the table makes copies itself.
#[cold]
#[inline(never)]
fn find(id: usize) -> usize {
    fill();
    let found = known_next(id).or_else(|| memory::stand_in(id));
    found.or_else(|| raw::next_definition(NAMES[id])).unwrap_or_else(|| {
        raw::log(format_args!("libc has no {}", NAMES[id]));
        // SAFETY: it has no preconditions.
        unsafe { libc::abort() }
    })
}

fn is_relocated() -> bool {
    static POINTER: AtomicPtr<AtomicU8> = AtomicPtr::new((&raw const STATE).cast_mut());
    core::ptr::eq(core::hint::black_box(&POINTER).load(Relaxed), &STATE)
}

fn fill() {
    if STATE.load(Acquire) != EMPTY
        || !is_relocated()
        || STATE.compare_exchange(EMPTY, FILLING, Relaxed, Relaxed).is_err()
    {
        return;
    }
    for (id, found) in raw::next_definitions(&NAMES).into_iter().enumerate() {
        TABLE.is_wrapped[id].store(found.is_some_and(|it| !it.is_libcs), Relaxed);
        let address = found.map(|it| it.address).or_else(|| strings::stand_in(id));
        TABLE.next[id].store(address.unwrap_or(0), Relaxed);
    }
    for (printer, name) in TABLE.printers.iter().zip(PRINTERS) {
        printer.store(raw::libc_definition(name).unwrap_or(0), Relaxed);
    }
    // Our `memcpy` also stands for glibc's oldest version, which allows overlap.
    let [memcpy, memmove] = [Id::memcpy as usize, Id::memmove as usize];
    if !is_wrapped(memcpy) && !is_wrapped(memmove) {
        TABLE.next[memcpy].store(TABLE.next[memmove].load(Relaxed), Relaxed);
    }
    STATE.store(FULL, Release);
}

/// Completes the table, once the heap has its options, and makes it read-only.
pub(crate) fn seal() {
    fill();
    // A thread that an earlier constructor started may be filling it.
    while STATE.load(Acquire) != FULL {
        core::hint::spin_loop();
    }
    TABLE.copies.settle();
    // SAFETY: the table's pages hold nothing else, and nothing writes to them again.
    unsafe { raw::make_read_only(&TABLE) };
}

/// Every program's start-up code calls `__libc_start_main`. So by exporting it, the library can't be dropped
/// by `--as-needed` from one whose own objects never name `malloc`. It only jumps to libc's.
unsafe extern "C" fn start_main<const ID: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> i32 {
    type Next = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> i32;
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Next>(ID)(a, b, c, d, e, f, g) }
}
