//! The options that calls consult, packed so that one load reads them all.

use crate::logic::class::{Entropy, NARROW_LIMIT, SMALL_LIMIT};
use crate::options::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mode(pub(crate) u64);

/// Gives each flag a bit, a method that reads it, and its part in `Mode::flags`.
macro_rules! flags {
    ($parameters:tt $($(#[$doc:meta])* $name:ident $(, $hint:ident)? = $value:expr;)*) => {
        #[expect(non_camel_case_types, reason = "each is named as its method")]
        enum Flag { $($name,)* }

        impl Mode {
            $($(#[$doc])* #[inline(always)] pub(crate) fn $name(self) -> bool {
                $($hint)?(self.0 & Flag::$name.bit() != 0)
            })*

            fn flags $parameters -> u64 {
                0 $(| u64::from($value) * Flag::$name.bit())*
            }
        }
    };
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

flags! {
    (options: &Options, has_history: bool, has_aes: bool)
    canary, usually = options.canary;
    wipe, usually = options.wipe;
    verifies, usually = options.verify != 0;
    lacks_aes = !has_aes;
    /// Each call has more to do: for a limit, isolation, junk, stacks or a trace.
    has_extra_work = has_history || options.junk || options.isolate != 0 || options.limit != 0;
    check_neighbors = options.check_neighbors && options.canary;
    check_delete = options.check_delete;
    release = options.release;
    junk = options.junk;
    trace = options.trace;
    keeps_history = Self::wants_history(options);
    profile = options.profile;
    full_pools = options.full_pools;
}

impl Flag {
    /// The lowest two bits are those of [`Use`].
    const fn bit(self) -> u64 {
        4 << self as u32
    }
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
        let flags = Self(Self::flags(options, has_history, has_aes));
        let has_narrow_slots = options.large_threshold > NARROW_LIMIT;
        let allocates =
            !flags.has_extra_work() && has_narrow_slots && has_aes == CACHED_PATH_USES_AES;
        let frees = allocates && !flags.check_neighbors() && !flags.check_delete();
        let uses = u8::from(allocates) * Use::Allocate.bit() + u8::from(frees) * Use::Free.bit();
        let numbers = u64::from(options.entropy.min(15)) << ENTROPY_SHIFT
            | (options.large_threshold.min(SMALL_LIMIT) as u64) << THRESHOLD_SHIFT
            | (options.verify.min(2 * SMALL_LIMIT) as u64) << VERIFY_SHIFT;
        Self(u64::from(uses) | flags.0 | numbers)
    }

    pub(crate) fn wants_history(options: &Options) -> bool {
        options.stack_depth > 0 || options.leaks || options.trace
    }

    pub(crate) fn allows(self, kind: Use) -> bool {
        self.0 as u8 & kind.bit() != 0
    }

    /// The same mode, but it keeps every call off the cached path.
    pub(crate) fn general_only(self) -> Self {
        Self(self.0 & !u64::from(Use::Allocate.bit() | Use::Free.bit()))
    }

    /// The same mode, if it allows the cached path. This shows the compiler which hash that uses.
    pub(crate) fn on_cached_path(self) -> Self {
        Self(if CACHED_PATH_USES_AES { self.0 & !Flag::lacks_aes.bit() } else { self.0 })
    }

    /// The mode of a check of the whole heap, which looks at all of each freed block.
    pub(crate) fn verifying_all(self) -> Self {
        Self(self.0 | Flag::verifies.bit() | (VERIFY_MASK as u64) << VERIFY_SHIFT)
    }

    pub(crate) fn entropy(self) -> Entropy {
        Entropy { bits: (self.0 >> ENTROPY_SHIFT) as usize & 15, full_pools: self.full_pools() }
    }

    pub(crate) fn large_threshold(self) -> usize {
        (self.0 >> THRESHOLD_SHIFT) as usize
    }

    pub(crate) fn verify(self) -> usize {
        (self.0 >> VERIFY_SHIFT) as usize & VERIFY_MASK
    }
}
