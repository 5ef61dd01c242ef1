//! Each thread's state, from its first call to its end.
//!
//! It hangs from one thread-local word, which is zero at first and then the state's address.
//! Otherwise its top bit is set, and the rest is a count of calls so far, or zero once the thread
//! has ended.
//!
//! Stable `no_std` Rust has no thread-local statics, so the word is defined in assembly. By
//! default it is reached through a TLS descriptor, which works in a library loaded by `dlopen`
//! and which the linker turns into a constant in an executable. A descriptor may call `malloc`,
//! so a replacement for `malloc` needs the feature `initial-exec`. Other targets keep the word
//! in the pthread key alone.

use core::ffi::c_void;
use core::ptr::NonNull;

use super::callbacks::Thread;
use super::host::keeping_errno;
use super::threads;
use crate::sync::{Acquire, AtomicUsize, Release};

const ENDED: usize = 1 << 63;

/// The pthread key plus one, or zero.
static KEY: AtomicUsize = AtomicUsize::new(0);

fn key() -> Option<libc::pthread_key_t> {
    KEY.load(Acquire).checked_sub(1).map(|key| key as libc::pthread_key_t)
}

/// Shows `work` this thread's state, if it has one.
#[inline(always)]
pub(crate) fn with<T>(work: impl FnOnce(Option<&Thread>) -> T) -> T {
    let word = word::get();
    // SAFETY: such a word is the address of the state that `install` stored. Only this thread
    // reaches it, and it lasts until the thread's destructors run.
    work((word as isize > 0).then(|| unsafe { &*core::ptr::with_exposed_provenance(word) }))
}

/// Whether this thread has no state, and may still get one.
#[inline]
pub(crate) fn is_vacant() -> bool {
    word::get() == 0 || word::get() > ENDED
}

/// Counts a call by a thread that is vacant, and returns how many there have been.
pub(crate) fn count_call() -> usize {
    let count = (word::get() & !ENDED) + 1;
    if is_vacant() {
        word::set(ENDED | count);
    }
    count
}

/// Gives a vacant thread its state. It may allocate. If the thread's end can't be watched, the
/// state ends at once.
#[inline(always)]
pub(crate) fn install(make: impl FnOnce() -> Thread) {
    let Some(state) = threads::keep(make) else { return };
    // SAFETY: `keep` gave it just now, to a thread that has no other.
    unsafe {
        if watch_exit(state.as_ptr().expose_provenance()) {
            threads::enlist(state);
            word::set(state.addr().get());
        } else {
            on_exit(state.as_ptr().cast());
        }
    }
}

/// # Safety
/// A positive `word` is the address of a state from `install`, which nothing refers to any more.
unsafe extern "C" fn on_exit(word: *mut c_void) {
    word::set(ENDED);
    if let Some(state) = NonNull::new(word).filter(|word| word.addr().get() < ENDED) {
        // SAFETY: as the caller promised.
        unsafe { threads::end(state.cast()) };
    }
}

/// Arranges to hear of the ends of threads.
pub(crate) fn start() {
    let mut key = 0;
    // SAFETY: `key` is writable, and `stop` runs before this code is unloaded.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        KEY.store(key as usize + 1, Release);
    }
}

/// Keeps ending threads from calling into a library that is being unloaded.
pub(crate) fn stop() {
    if let Some(key) = key() {
        KEY.store(0, Release);
        // SAFETY: `start` created the key.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// Asks for a call with `value` when this thread ends. It may allocate.
fn watch_exit(value: usize) -> bool {
    // SAFETY: `start` created the key, and libc only stores the value.
    let store = |key| unsafe { libc::pthread_setspecific(key, value as *const c_void) };
    key().is_some_and(|key| keeping_errno(|| store(key)) == 0)
}

#[cfg(all(test, loom))]
#[path = "../testing/models/word.rs"]
pub(crate) mod word;

#[cfg(not(any(native_asm, all(test, loom))))]
mod word {
    /// This thread's word, at first zero.
    #[inline]
    pub(super) fn get() -> usize {
        // SAFETY: `start` created the key.
        super::key().map_or(0, |key| unsafe { libc::pthread_getspecific(key) } as usize)
    }

    pub(super) fn set(value: usize) {
        super::watch_exit(value);
    }
}

#[cfg(all(native_asm, not(all(test, loom))))]
mod word {
    use core::arch::{asm, global_asm};

    /// Assembly text with the word's name between the parts. Two versions of the crate can be
    /// linked into one program, so the name has the version in it.
    macro_rules! named {
        ($first:literal $(, $rest:literal)*) => {
            concat!($first $(,
                "slimguard_thread_", env!("CARGO_PKG_VERSION_MAJOR"),
                "_", env!("CARGO_PKG_VERSION_MINOR"), "_", env!("CARGO_PKG_VERSION_PATCH"), $rest
            )*)
        };
    }

    global_asm!(
        ".pushsection .tbss.slimguard,\"awT\",%nobits",
        ".p2align 3",
        named!(".globl ", "\n.hidden ", "\n.type ", ",%tls_object\n.size ", ",8\n", ":"),
        ".zero 8",
        ".popsection",
    );

    /// The distance from the thread pointer to the word.
    #[inline(always)]
    fn offset() -> usize {
        let offset;
        // SAFETY: these are the ABI's sequences for a thread-local variable. A descriptor's
        // function keeps all registers, except that glibc before 2.40 loses vector ones.
        unsafe {
            #[cfg(all(target_arch = "x86_64", feature = "initial-exec"))]
            asm!(
                named!("mov {}, qword ptr [rip + ", "@GOTTPOFF]"),
                out(reg) offset,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(all(target_arch = "x86_64", not(feature = "initial-exec")))]
            asm!(
                named!("leaq ", "@TLSDESC(%rip), %rax\ncall *", "@TLSCALL(%rax)"),
                out("rax") offset,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                out("xmm16") _, out("xmm17") _, out("xmm18") _, out("xmm19") _,
                out("xmm20") _, out("xmm21") _, out("xmm22") _, out("xmm23") _,
                out("xmm24") _, out("xmm25") _, out("xmm26") _, out("xmm27") _,
                out("xmm28") _, out("xmm29") _, out("xmm30") _, out("xmm31") _,
                out("k1") _, out("k2") _, out("k3") _, out("k4") _,
                out("k5") _, out("k6") _, out("k7") _,
                options(att_syntax),
            );
            #[cfg(all(target_arch = "aarch64", feature = "initial-exec"))]
            asm!(
                named!("adrp {0}, :gottprel:", "\nldr {0}, [{0}, :gottprel_lo12:", "]"),
                out(reg) offset,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(all(target_arch = "aarch64", not(feature = "initial-exec")))]
            asm!(
                named!("adrp x0, :tlsdesc:", "\nldr x1, [x0, :tlsdesc_lo12:", "]"),
                named!("add x0, x0, :tlsdesc_lo12:", "\n.tlsdesccall ", "\nblr x1"),
                out("x0") offset, out("x1") _, out("x30") _,
            );
        }
        offset
    }

    /// This thread's word, at first zero.
    #[inline(always)]
    pub(super) fn get() -> usize {
        let value;
        // SAFETY: `offset` leads to this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov {0}, qword ptr fs:[{0}]",
                inout(reg) offset() => value,
                options(readonly, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "mrs {1}, tpidr_el0\nldr {0}, [{1}, {0}]",
                inout(reg) offset() => value, out(reg) _,
                options(readonly, nostack, preserves_flags),
            );
        }
        value
    }

    pub(super) fn set(value: usize) {
        // SAFETY: `offset` leads to this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov qword ptr fs:[{}], {}",
                in(reg) offset(), in(reg) value,
                options(nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "mrs {2}, tpidr_el0\nstr {1}, [{2}, {0}]",
                in(reg) offset(), in(reg) value, out(reg) _,
                options(nostack, preserves_flags),
            );
        }
    }
}
