//! The note by which an object says that it suits every control-flow protection.

/// `GNU_PROPERTY_X86_FEATURE_1_AND`, with IBT and SHSTK.
#[cfg(target_arch = "x86_64")]
const FEATURES: (u32, u32) = (0xc000_0002, 0b11);
/// `GNU_PROPERTY_AARCH64_FEATURE_1_AND`, with BTI, PAC and GCS.
#[cfg(target_arch = "aarch64")]
const FEATURES: (u32, u32) = (0xc000_0000, 0b111);

// A program keeps only the control-flow protections that all its objects have.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
core::arch::global_asm!(
    ".section .note.gnu.property, \"a\", %note",
    ".balign 8",
    ".long 4, 16, 5",
    ".asciz \"GNU\"",
    ".long {}, 4, {}, 0",
    const FEATURES.0,
    const FEATURES.1,
);
