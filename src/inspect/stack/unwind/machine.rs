//! What differs between processors.

pub(super) use arch::{CONTEXT_AT, FP, SP, registers, strip_signature};
pub(crate) use arch::{call_on_stack, saved_registers, stack_pointer};

use crate::os::probe;

/// Whether `pc` is the code that a signal handler returns to. Not every libc and kernel has
/// tables for it, so it is known by its instructions.
pub(super) fn returns_from_signal(pc: usize) -> bool {
    probe::read(pc) == Some(arch::SIGRETURN)
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use core::arch::asm;

    use crate::os::context::Registers;

    /// DWARF's numbers for the registers.
    pub(crate) const FP: u64 = 6;
    pub(crate) const SP: u64 = 7;
    /// `mov rax, 15; syscall`
    pub(super) const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
    /// How far the `ucontext_t` is above the stack pointer when a handler has returned.
    pub(crate) const CONTEXT_AT: usize = 0;

    #[inline(always)]
    pub(crate) fn stack_pointer() -> usize {
        let sp;
        // SAFETY: this only reads a register.
        unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
        sp
    }

    #[inline(always)]
    pub(in super::super) fn registers() -> Registers {
        let (pc, sp, fp);
        // SAFETY: this only reads registers.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp,
            );
        }
        Registers { pc, sp, fp, link: 0 }
    }

    /// The registers in which callers may be keeping values.
    #[inline(always)]
    pub(crate) fn saved_registers() -> [usize; 6] {
        let (a, b, c, d, e, f);
        // SAFETY: this only reads registers.
        unsafe {
            asm!(
                "mov rax, rbx", "mov rcx, rbp", out("rax") a, out("rcx") b,
                out("r12") c, out("r13") d, out("r14") e, out("r15") f,
            );
        }
        [a, b, c, d, e, f]
    }

    /// Calls `function` with the stack pointer at `top`.
    ///
    /// # Safety
    /// `top` is aligned to 16, and the caller owns as much memory below it as the call takes.
    pub(crate) unsafe fn call_on_stack<T>(
        top: usize,
        function: extern "C" fn(&mut T),
        data: &mut T,
    ) {
        // SAFETY: the callee preserves `r12`, so the stack pointer ends as it began.
        unsafe {
            asm!(
                "mov r12, rsp", "mov rsp, {top}", "call {function}", "mov rsp, r12",
                top = in(reg) top, function = in(reg) function, in("rdi") data,
                out("r12") _, clobber_abi("C"),
            );
        }
    }

    pub(crate) fn strip_signature(address: usize) -> usize {
        address
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use core::arch::asm;

    use crate::os::context::Registers;

    /// DWARF's numbers for the registers.
    pub(crate) const FP: u64 = 29;
    pub(crate) const SP: u64 = 31;
    /// `mov x8, 139; svc 0`
    pub(super) const SIGRETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    /// How far the `ucontext_t` is above the stack pointer when a handler has returned.
    pub(crate) const CONTEXT_AT: usize = size_of::<libc::siginfo_t>();

    /// Claiming the link register makes the function save it first, so that its stack pointer
    /// differs from its caller's.
    #[inline(always)]
    pub(crate) fn stack_pointer() -> usize {
        let sp;
        // SAFETY: this only reads a register.
        unsafe { asm!("mov {}, sp", out(reg) sp, out("x30") _, options(nomem, preserves_flags)) };
        sp
    }

    #[inline(always)]
    pub(in super::super) fn registers() -> Registers {
        let (pc, sp, fp, link);
        // SAFETY: this only reads registers.
        unsafe {
            asm!(
                "adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
                out("x0") pc, out("x1") sp, out("x2") fp, out("x3") link,
            );
        }
        Registers { pc, sp, fp, link }
    }

    /// The registers in which callers may be keeping values.
    #[inline(always)]
    pub(crate) fn saved_registers() -> [usize; 12] {
        let mut saved = [0; 12];
        // SAFETY: this only writes to the array.
        unsafe {
            asm!(
                "stp x19, x20, [x0]", "stp x21, x22, [x0, 16]", "stp x23, x24, [x0, 32]",
                "stp x25, x26, [x0, 48]", "stp x27, x28, [x0, 64]", "str x29, [x0, 80]",
                in("x0") &mut saved,
            );
        }
        saved
    }

    /// Calls `function` with the stack pointer at `top`.
    ///
    /// # Safety
    /// `top` is aligned to 16, and the caller owns as much memory below it as the call takes.
    pub(crate) unsafe fn call_on_stack<T>(
        top: usize,
        function: extern "C" fn(&mut T),
        data: &mut T,
    ) {
        // SAFETY: the callee preserves `x20`, so the stack pointer ends as it began.
        unsafe {
            asm!(
                "mov x20, sp", "mov sp, {top}", "blr {function}", "mov sp, x20",
                top = in(reg) top, function = in(reg) function, in("x0") data,
                out("x20") _, clobber_abi("C"),
            );
        }
    }

    /// Removes the code that pointer authentication adds to a return address.
    pub(crate) fn strip_signature(mut address: usize) -> usize {
        // SAFETY: this is `xpaclri`, which does nothing on processors without the feature.
        unsafe { asm!("hint 7", inout("x30") address, options(pure, nomem, nostack)) };
        address
    }
}
