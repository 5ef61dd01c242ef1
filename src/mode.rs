//! The options that calls consult, packed so that one load reads them all.

use crate::logic::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::options::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode(pub(crate) u64);

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident, $constant:ident = $bit:literal $(, $hint:ident)?;)*) => {$(
        const $constant: u64 = 1 << $bit;
        impl Mode {
            $(#[$doc])*
            #[inline(always)]
            pub(crate) fn $name(self) -> bool {
                $($hint)?(self.0 & $constant != 0)
            }
        }
    )*};
}

/// Has the compiler lay out the code for `true` in a straight line.
#[inline(always)]
pub(crate) fn usually(condition: bool) -> bool {
    #[cold]
    #[inline]
    fn rarely() {}
    if !condition {
        rarely();
    }
    condition
}

// The lowest two bits are those of `Use`.
flags! {
    canary, CANARY = 2, usually;
    wipe, WIPE = 3, usually;
    /// `verify` is not zero.
    verifies, VERIFIES = 4, usually;
    /// The processor has no instructions for AES.
    lacks_aes, LACKS_AES = 5;
    /// Each call has more to do: for a limit, isolation, junk, stacks or a trace.
    is_watched, WATCHED = 6;
    check_neighbors, CHECK_NEIGHBORS = 7;
    check_delete, CHECK_DELETE = 8;
    release, RELEASE = 9;
    junk, JUNK = 10;
    trace, TRACE = 11;
    keeps_history, KEEPS_HISTORY = 12;
    profile, PROFILE = 13;
    full_pools, FULL_POOLS = 14;
}

/// A kind of call, which a mode may allow on the cached path.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// An allocation, or a free that asks for `check_neighbors` and `check_delete` itself.
    Allocate,
    /// Any other call that takes a block from the program.
    Free,
}

impl Use {
    pub(crate) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

const ENTROPY_SHIFT: u32 = 16;
const VERIFY_SHIFT: u32 = 20;
const VERIFY_MASK: usize = (1 << 20) - 1;
const THRESHOLD_SHIFT: u32 = 40;

/// The cached path is built around AES wherever a processor may have it, because the other function
/// is a call, which would make that path save registers.
const CACHED_PATH_USES_AES: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

impl Mode {
    /// Keeps a thread off the cached path.
    pub(crate) const GENERAL_ONLY: Self = Self(0);

    /// `has_history` is whether the heap has ever kept one, which later calls must not leave stale.
    pub(crate) fn new(options: &Options, has_history: bool, has_aes: bool) -> Self {
        let intervenes = options.junk || options.isolate != 0 || options.limit != 0;
        let is_watched = has_history || intervenes;
        let checks_neighbors = options.check_neighbors && options.canary;
        let is_cached = !is_watched
            && options.large_threshold > NARROW_LIMIT
            && has_aes == CACHED_PATH_USES_AES;
        let flags = [
            (Use::Allocate.bit().into(), is_cached),
            (Use::Free.bit().into(), is_cached && !checks_neighbors && !options.check_delete),
            (CANARY, options.canary),
            (WIPE, options.wipe),
            (VERIFIES, options.verify != 0),
            (LACKS_AES, !has_aes),
            (WATCHED, is_watched),
            (CHECK_NEIGHBORS, checks_neighbors),
            (CHECK_DELETE, options.check_delete),
            (RELEASE, options.release),
            (JUNK, options.junk),
            (TRACE, options.trace),
            (KEEPS_HISTORY, Self::wants_history(options)),
            (PROFILE, options.profile),
            (FULL_POOLS, options.full_pools),
        ];
        Self(
            flags.iter().filter(|(_, on)| *on).map(|(flag, _)| flag).sum::<u64>()
                | u64::from(options.entropy.min(15)) << ENTROPY_SHIFT
                | (options.large_threshold.min(SMALL_LIMIT) as u64) << THRESHOLD_SHIFT
                | (options.verify.min(2 * SMALL_LIMIT) as u64) << VERIFY_SHIFT,
        )
    }

    pub(crate) fn wants_history(options: &Options) -> bool {
        options.stack_depth > 0 || options.leaks || options.trace
    }

    #[inline(always)]
    pub(crate) fn allows(self, kind: Use) -> bool {
        self.0 as u8 & kind.bit() != 0
    }

    /// The same mode, but it keeps every call off the cached path.
    pub(crate) fn general_only(self) -> Self {
        Self(self.0 & !u64::from(Use::Allocate.bit() | Use::Free.bit()))
    }

    /// The same mode, if it allows the cached path. This shows the compiler which hash that uses.
    #[inline(always)]
    pub(crate) fn on_cached_path(self) -> Self {
        Self(if CACHED_PATH_USES_AES { self.0 & !LACKS_AES } else { self.0 })
    }

    /// The mode of a check of the whole heap, which looks at all of each freed block.
    pub(crate) fn verifying_all(self) -> Self {
        Self(self.0 | VERIFIES | (VERIFY_MASK as u64) << VERIFY_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn entropy(self) -> Entropy {
        Entropy { bits: (self.0 >> ENTROPY_SHIFT) as usize & 15, full_pools: self.full_pools() }
    }

    #[inline(always)]
    pub(crate) fn large_threshold(self) -> usize {
        (self.0 >> THRESHOLD_SHIFT) as usize
    }

    #[inline(always)]
    pub(crate) fn verify(self) -> usize {
        (self.0 >> VERIFY_SHIFT) as usize & VERIFY_MASK
    }
}
