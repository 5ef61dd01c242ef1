//! An object file that binds `memcpy` and the other names of libc's to the archive's checked functions.
//!
//! That suits only a dynamic program, where libc's own remain to be called. So it is installed as
//! `libslimguard-copies.so`, beside an empty `libslimguard-copies.a` that `-static` takes instead.
#![no_std]

mod marks;

/// Each is weak, and so gives way to a program's own definition.
#[allow(unused_macros, reason = "other processors have no checked copies")]
macro_rules! stubs {
    ($jump:literal) => {
        core::arch::global_asm!(
            ".text",
            concat!(".irp name, ", env!("WRAPPERS")),
            ".weak \\name",
            ".type \\name, %function",
            concat!("\\name: ", $jump, " slimguard_wrapper_\\name"),
            ".endr",
        );
    };
}

#[cfg(target_arch = "x86_64")]
stubs!("endbr64; jmp");
#[cfg(target_arch = "aarch64")]
stubs!("bti c; b");
