//! Sixteen bytes, which x86-64 keeps in one vector register.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{self as sse2, __m128i as Bits};
#[cfg(not(target_arch = "x86_64"))]
use u128 as Bits;

pub(super) const VECTOR: usize = 16;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Vector(Bits);

/// Methods, each with its body for SSE2 and for other processors.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident $parameters:tt -> $result:ty = $sse2:expr, $other:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name $parameters -> $result {
            #[cfg(target_arch = "x86_64")]
            #[allow(unused_unsafe, reason = "only some use an instruction")]
            // SAFETY: every x86-64 processor has SSE2.
            return unsafe { $sse2 };
            #[cfg(not(target_arch = "x86_64"))]
            $other
        }
    )*};
}

impl Vector {
    pub(super) const ZERO: Self = Self::from_bytes([0; VECTOR]);

    pub(super) const fn from_bytes(bytes: [u8; VECTOR]) -> Self {
        // SAFETY: any bytes are a value.
        unsafe { core::mem::transmute(bytes) }
    }

    pub(super) fn to_bytes(self) -> [u8; VECTOR] {
        // SAFETY: it has no padding.
        unsafe { core::mem::transmute(self) }
    }

    /// # Safety
    /// The bytes are readable, and nothing of ours writes to them.
    #[inline(always)]
    pub(super) unsafe fn read(at: *const u8) -> Self {
        // SAFETY: as the caller promised.
        unsafe { at.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// The bytes are writable, and the caller's alone.
    #[inline(always)]
    pub(super) unsafe fn write(self, at: *mut u8) {
        // SAFETY: as the caller promised.
        unsafe { at.cast::<Self>().write_unaligned(self) }
    }

    operations! {
        fn or(self, other: Self) -> Self =
            Self(sse2::_mm_or_si128(self.0, other.0)), Self(self.0 | other.0);
        fn and(self, other: Self) -> Self =
            Self(sse2::_mm_and_si128(self.0, other.0)), Self(self.0 & other.0);
        fn without(self, other: Self) -> Self =
            Self(sse2::_mm_andnot_si128(other.0, self.0)), Self(self.0 & !other.0);
        fn is_zero(self) -> bool = self.equal_bytes(Self::ZERO) == 0xffff, self.0 == 0;

        /// The top bit of each byte, with that of the first byte lowest.
        fn top_bits(self) -> u32 = sse2::_mm_movemask_epi8(self.0) as u32, {
            // The product gathers a word's top bits in its highest byte.
            let gather = |word: u64| (word & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081);
            let bits = u128::from_le(self.0);
            (gather(bits as u64) >> 56 | gather((bits >> 64) as u64) >> 56 << 8) as u32
        };

        /// A bit for each byte that is the same in both, with that of the first byte lowest.
        fn equal_bytes(self, other: Self) -> u32 = Self(sse2::_mm_cmpeq_epi8(self.0, other.0)).top_bits(), {
            // The sum carries into a byte's top bit if any lower bit differs.
            let (low, differences) = (u128::from_ne_bytes([0x7f; VECTOR]), self.0 ^ other.0);
            Self(!(((differences & low) + low) | differences)).top_bits()
        };
    }
}
