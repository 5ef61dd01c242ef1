//! How to get from a function to its caller, and a cache of that for each instruction.

use crate::sync::{AtomicU64, Relaxed};
use crate::sys::GOLDEN;

const CACHE_BITS: u32 = 13;

/// Each entry is a packed rule, and that rule xor its key. Threads write the halves separately,
/// but halves of different entries don't give the key.
static CACHE: [[AtomicU64; 2]; 1 << CACHE_BITS] =
    [const { [const { AtomicU64::new(0) }; 2] }; 1 << CACHE_BITS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Base {
    Sp,
    Fp,
}

/// Where the caller's value of a register is. Offsets are in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Saved {
    Unchanged,
    /// Relative to the caller's stack pointer.
    InFrame(i16),
    /// Relative to this function's frame pointer.
    AtFp(i16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// No table covers the instruction.
    Unknown,
    /// There is no caller, or none that we can find.
    Outermost,
    /// The kernel saved the registers for a signal handler.
    Signal,
    /// The caller's stack pointer is `base + offset`, or if `indirect`, is stored there.
    Frame { base: Base, offset: i32, indirect: bool, fp: Saved, pc: Saved },
}

impl Saved {
    fn pack(self) -> u64 {
        match self {
            Self::Unchanged => 0,
            Self::InFrame(words) => u64::from(words as u16) << 2 | 1,
            Self::AtFp(words) => u64::from(words as u16) << 2 | 2,
        }
    }

    #[inline]
    fn unpack(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Unchanged,
            1 => Self::InFrame((bits >> 2) as i16),
            _ => Self::AtFp((bits >> 2) as i16),
        }
    }
}

impl Rule {
    /// Offsets beyond 24 bits don't survive this.
    fn pack(self) -> u64 {
        match self {
            Self::Unknown => 0,
            Self::Outermost => 1,
            Self::Signal => 2,
            Self::Frame { base, offset, indirect, fp, pc } => {
                let flags = 3 | (base as u64) << 2 | u64::from(indirect) << 3;
                flags | fp.pack() << 4 | pc.pack() << 22 | (offset as u64) << 40
            }
        }
    }

    #[inline]
    fn unpack(bits: u64) -> Self {
        match bits & 3 {
            0 => Self::Unknown,
            1 => Self::Outermost,
            2 => Self::Signal,
            _ => Self::Frame {
                base: if bits & 4 == 0 { Base::Sp } else { Base::Fp },
                indirect: bits & 8 != 0,
                fp: Saved::unpack(bits >> 4),
                pc: Saved::unpack(bits >> 22),
                offset: (bits as i64 >> 40) as i32,
            },
        }
    }
}

/// The rule for `instruction` in `module`, from the cache or else from `find`.
#[inline]
pub(super) fn cached(instruction: usize, module: usize, find: impl FnOnce() -> Rule) -> Rule {
    let key = (instruction ^ module).wrapping_mul(GOLDEN) as u64;
    let [packed, check] = &CACHE[(key >> (u64::BITS - CACHE_BITS)) as usize];
    let bits = packed.load(Relaxed);
    if bits ^ check.load(Relaxed) == key {
        return Rule::unpack(bits);
    }
    let rule = find();
    let bits = rule.pack();
    if Rule::unpack(bits) == rule {
        packed.store(bits, Relaxed);
        check.store(bits ^ key, Relaxed);
    }
    rule
}
