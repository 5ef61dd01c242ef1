//! The options that every call consults, packed so that one load reads them all.

use crate::call::Function;
use crate::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::options::Options;
use crate::record::Family;

/// What a caller asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) size: usize,
    /// A power of two.
    pub(crate) align: usize,
    pub(crate) family: Family,
    pub(crate) zeroed: bool,
    /// The block replaces a slightly shorter one, and is likely to grow again.
    pub(crate) is_growing: bool,
}

impl Request {
    #[inline(always)]
    pub(crate) fn new(size: usize, align: usize, function: Function) -> Self {
        Self {
            size,
            align,
            family: function.family(),
            zeroed: function.zeroes(),
            is_growing: false,
        }
    }
}

impl Function {
    #[inline(always)]
    pub(crate) fn family(self) -> Family {
        match self {
            Self::New | Self::Delete => Family::New,
            Self::NewArray | Self::DeleteArray => Family::NewArray,
            _ => Family::Malloc,
        }
    }

    #[inline(always)]
    pub(crate) fn zeroes(self) -> bool {
        matches!(self, Self::Calloc | Self::RustAllocZeroed)
    }

    pub(crate) fn reallocates(self) -> bool {
        matches!(self, Self::Realloc | Self::RustRealloc)
    }

    /// Whether it is given a `Layout`, which is always checked.
    #[inline(always)]
    pub(crate) fn is_rust(self) -> bool {
        matches!(self, Self::RustDealloc | Self::RustRealloc)
    }
}

/// What a caller says about a block that it frees, as far as that is to be checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) size: Option<usize>,
    pub(crate) family: Option<Family>,
}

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

// The fast path looks at the low byte only.
flags! {
    canary, CANARY = 0;
    wipe, WIPE = 1;
    /// Slots with narrow records are verified from end to end.
    verifies_narrow, VERIFIES_NARROW = 2;
    /// Some option is beyond the fast path.
    is_detoured, DETOURED = 3;
    /// Some check at `free` and `realloc` is beyond it. Allocation may still take it.
    detours_frees, DETOURS_FREES = 5;

    /// There is work to do for each call besides allocating and freeing.
    is_watched, WATCHED = 8;
    check_neighbors, CHECK_NEIGHBORS = 9;
    check_delete, CHECK_DELETE = 10;
    release, RELEASE = 11;
    junk, JUNK = 12;
    trace, TRACE = 13;
    keeps_history, KEEPS_HISTORY = 14;
    full_pools, FULL_POOLS = 15;
}

/// Some other option differs from the constant modes, or the heap has a history.
const TUNED: u64 = 1 << 4;
const ENTROPY_SHIFT: u32 = 16;
const THRESHOLD_SHIFT: u32 = 20;
const VERIFY_SHIFT: u32 = 40;

impl Mode {
    /// All that the fast path reads of a mode that [`acts_as`](Self::acts_as) this one: the `default`
    /// preset. As a constant, it takes the tests of options out of that path.
    pub(crate) const USUAL: Self = Self(
        CANARY
            | WIPE
            | VERIFIES_NARROW
            | (SMALL_LIMIT as u64) << THRESHOLD_SHIFT
            | (NARROW_LIMIT as u64) << VERIFY_SHIFT,
    );

    /// Likewise for the `light` preset.
    pub(crate) const LIGHT: Self = Self(CANARY | (SMALL_LIMIT as u64) << THRESHOLD_SHIFT);

    /// `has_history` is whether the heap has ever kept one, which later calls must not leave stale.
    pub(crate) fn new(options: &Options, has_history: bool) -> Self {
        let intervenes =
            options.profile || options.junk || options.isolate != 0 || options.limit != 0;
        let watched = has_history || intervenes;
        let tuned = has_history
            || options.full_pools
            || ![Self::USUAL.verify(), Self::LIGHT.verify()].contains(&options.verify)
            || options.large_threshold < Self::USUAL.large_threshold();
        let detoured = intervenes
            || options.large_threshold <= NARROW_LIMIT
            || (1..NARROW_LIMIT).contains(&options.verify);
        let flags = [
            (CANARY, options.canary),
            (WIPE, options.wipe),
            (VERIFIES_NARROW, options.verify >= NARROW_LIMIT),
            (DETOURED, detoured),
            (DETOURS_FREES, detoured || options.check_neighbors || options.check_delete),
            (TUNED, tuned),
            (WATCHED, watched),
            (CHECK_NEIGHBORS, options.check_neighbors && options.canary),
            (CHECK_DELETE, options.check_delete),
            (RELEASE, options.release),
            (JUNK, options.junk),
            (TRACE, options.trace),
            (KEEPS_HISTORY, Self::wants_history(options)),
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
    pub(crate) fn acts_as(self, constant: Self) -> bool {
        self.0 as u8 == constant.0 as u8
    }

    #[inline(always)]
    pub(crate) fn entropy(self) -> Entropy {
        Entropy { bits: (self.0 >> ENTROPY_SHIFT) as u32 & 15, full_pools: self.full_pools() }
    }

    #[inline(always)]
    pub(crate) fn large_threshold(self) -> usize {
        (self.0 >> THRESHOLD_SHIFT) as usize & 0xf_ffff
    }

    #[inline(always)]
    pub(crate) fn verify(self) -> usize {
        (self.0 >> VERIFY_SHIFT) as usize
    }
}
