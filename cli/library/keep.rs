//! An object file that refers to the allocator, so that a linker keeps it even in a program whose
//! own objects never name `malloc`.
//!
//! It is installed as `libslimguard-keep.a`. Linkers tell an object from an archive by its content
//! and always take it whole, and build systems pass an `-l` on in order, as they don't other flags.
#![no_std]

mod marks;

// `R` retains the section under `--gc-sections`.
core::arch::global_asm!(
    ".section .data.rel.ro.slimguard_keep, \"awR\", %progbits",
    ".balign 8",
    ".quad malloc, slimguard_fault_count",
);
