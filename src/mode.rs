//! The options that every call consults, packed so that one load reads them all.
//!
//! A mode is also the policy from which the compiler makes copies of each call's steps. Where its
//! bits are constants, the tests of options drop out:
//!
//! | Copy | Serves | Gives up on |
//! |---|---|---|
//! | [`Mode::inline`] | Slots of one width in the thread's cache, with the checks of `default` and `fast` | Anything else, even a refill |
//! | [`Mode::cached`] | Slots that go through the cache, and resizing a large block, with any checks | Faults, and options that watch each call |
//! | [`Mode::general`] | Everything | |

use crate::logic::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::options::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode(pub(crate) u64);

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident, $constant:ident = $bit:literal;)*) => {$(
        const $constant: u64 = 1 << $bit;
        impl Mode {
            $(#[$doc])*
            #[inline(always)]
            pub(crate) fn $name(self) -> bool {
                self.0 & $constant != 0
            }
        }
    )*};
}

// The low byte decides whether the inline copy applies.
flags! {
    canary, CANARY = 0;
    wipe, WIPE = 1;
    /// Slots with narrow records are verified from end to end.
    verifies_narrow, VERIFIES_NARROW = 2;
    uses_aes, AES = 3;
    /// Each call has more to do: for a limit, isolation, junk, stacks or a trace.
    is_watched, WATCHED = 4;
    check_neighbors, CHECK_NEIGHBORS = 5;
    check_delete, CHECK_DELETE = 6;

    is_inline, INLINE = 8;
    is_cached, CACHED = 9;
    release, RELEASE = 10;
    junk, JUNK = 11;
    trace, TRACE = 12;
    keeps_history, KEEPS_HISTORY = 13;
    profile, PROFILE = 14;
    full_pools, FULL_POOLS = 15;
    is_narrow_only, NARROW_ONLY = 38;
    is_wide_only, WIDE_ONLY = 39;
}

/// The bits that say which copy this is.
const COPY: u64 = INLINE | CACHED | NARROW_ONLY | WIDE_ONLY;
const ENTROPY_SHIFT: u32 = 16;
const THRESHOLD_SHIFT: u32 = 20;
const VERIFY_SHIFT: u32 = 40;

impl Mode {
    /// For lookups, which no option affects.
    pub(crate) const PLAIN: Self = Self(0);
    /// Keeps a thread off both fast copies.
    pub(crate) const DETOUR: Self = Self(WATCHED);
    /// The checks of `default` and `fast`.
    const USUAL: u64 = CANARY | WIPE | VERIFIES_NARROW | if cfg!(native_asm) { AES } else { 0 };

    /// `has_history` is whether the heap has ever kept one, which later calls must not leave stale.
    pub(crate) fn new(options: &Options, has_history: bool, has_aes: bool) -> Self {
        let intervenes = options.junk || options.isolate != 0 || options.limit != 0;
        let flags = [
            (CANARY, options.canary),
            (WIPE, options.wipe),
            (VERIFIES_NARROW, options.verify >= NARROW_LIMIT),
            (AES, has_aes),
            (WATCHED, has_history || intervenes || options.large_threshold <= NARROW_LIMIT),
            (CHECK_NEIGHBORS, options.check_neighbors && options.canary),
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

    /// Whether the inline copy does all that this mode asks of an allocation.
    #[inline(always)]
    pub(crate) fn allocates_inline(self) -> bool {
        (self.0 & !(CHECK_NEIGHBORS | CHECK_DELETE)) as u8 == Self::USUAL as u8
    }

    #[inline(always)]
    pub(crate) fn frees_inline(self) -> bool {
        self.0 as u8 == Self::USUAL as u8
    }

    /// For a mode that allocates or frees inline. Only the sizes are left to read.
    #[inline(always)]
    pub(crate) fn inline(self) -> Self {
        let sizes = self.0 & !COPY & u64::MAX << THRESHOLD_SHIFT;
        Self(Self::USUAL | INLINE | CACHED | sizes)
    }

    #[inline(always)]
    pub(crate) fn cached(self) -> Option<Self> {
        (!self.is_watched()).then_some(Self(self.0 & !(COPY | WATCHED) | CACHED))
    }

    #[inline(always)]
    pub(crate) fn narrow_only(self) -> Self {
        Self(self.0 | NARROW_ONLY)
    }

    #[inline(always)]
    pub(crate) fn wide_only(self) -> Self {
        Self(self.0 | WIDE_ONLY)
    }

    #[inline(always)]
    pub(crate) fn general(self) -> Self {
        Self(self.0 & !COPY)
    }

    /// The mode of a check of the whole heap, which looks at all of each freed block.
    pub(crate) fn verifying_all(self) -> Self {
        Self(self.0 | VERIFIES_NARROW | u64::MAX << VERIFY_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn entropy(self) -> Entropy {
        Entropy { bits: (self.0 >> ENTROPY_SHIFT) as usize & 15, full_pools: self.full_pools() }
    }

    #[inline(always)]
    pub(crate) fn large_threshold(self) -> usize {
        (self.0 >> THRESHOLD_SHIFT) as usize & 0x3_ffff
    }

    #[inline(always)]
    pub(crate) fn verify(self) -> usize {
        (self.0 >> VERIFY_SHIFT) as usize
    }
}
