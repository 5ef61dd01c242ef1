//! The entry of a variadic function. Stable Rust can't define one, so this does by hand what a C compiler does
//! for `va_start`.

use super::list::List;

/// The registers that may hold arguments.
#[repr(C)]
pub struct Registers {
    pub(crate) general: [usize; allocator::by_arch!(6, 8)],
    vector: [u128; 8],
}

/// What the entry does next.
#[repr(C)]
pub struct Outcome {
    pub(crate) result: isize,
    /// If not zero, the function that takes the call over, with the registers as they were.
    pub(crate) next: usize,
}

/// The body of a naked function. It saves the registers, and gives them to `$handler`, which returns an
/// [`Outcome`]. That also gets the arguments on the stack, the return address, and what `r11d` or `w9` had.
#[macro_export]
macro_rules! with_registers {
    ($handler:path) => {
        core::arch::naked_asm!(
            $crate::allocator::start_of_stub!(),
            $crate::allocator::by_arch!(
                "sub rsp, 184
                 .cfi_adjust_cfa_offset 184
                 mov [rsp], rdi
                 mov [rsp + 8], rsi
                 mov [rsp + 16], rdx
                 mov [rsp + 24], rcx
                 mov [rsp + 32], r8
                 mov [rsp + 40], r9
                 .irp n, 0, 1, 2, 3, 4, 5, 6, 7
                 movups [rsp + 48 + 16 * \\n], xmm\\n
                 .endr
                 mov rdi, rsp
                 lea rsi, [rsp + 192]
                 mov rdx, [rsp + 184]
                 mov ecx, r11d
                 call {}
                 mov r11, rdx
                 mov rdi, [rsp]
                 mov rsi, [rsp + 8]
                 mov rdx, [rsp + 16]
                 mov rcx, [rsp + 24]
                 mov r8, [rsp + 32]
                 mov r9, [rsp + 40]
                 .irp n, 0, 1, 2, 3, 4, 5, 6, 7
                 movups xmm\\n, [rsp + 48 + 16 * \\n]
                 .endr
                 add rsp, 184
                 .cfi_adjust_cfa_offset -184
                 test r11, r11
                 jnz 2f
                 ret
              2: mov eax, 8
                 jmp r11",
                "stp x29, x30, [sp, #-208]!
                 .cfi_adjust_cfa_offset 208
                 .cfi_offset x29, -208
                 .cfi_offset x30, -200
                 mov x29, sp
                 stp x0, x1, [sp, #16]
                 stp x2, x3, [sp, #32]
                 stp x4, x5, [sp, #48]
                 stp x6, x7, [sp, #64]
                 stp q0, q1, [sp, #80]
                 stp q2, q3, [sp, #112]
                 stp q4, q5, [sp, #144]
                 stp q6, q7, [sp, #176]
                 add x0, sp, #16
                 add x1, sp, #208
                 mov x2, x30
                 mov w3, w9
                 bl {}
                 mov x16, x1
                 cbz x16, 2f
                 ldp x0, x1, [sp, #16]
                 ldp x2, x3, [sp, #32]
                 ldp x4, x5, [sp, #48]
                 ldp x6, x7, [sp, #64]
                 ldp q0, q1, [sp, #80]
                 ldp q2, q3, [sp, #112]
                 ldp q4, q5, [sp, #144]
                 ldp q6, q7, [sp, #176]
              2: ldp x29, x30, [sp], #208
                 .cfi_adjust_cfa_offset -208
                 .cfi_restore x29
                 .cfi_restore x30
                 cbnz x16, 3f
                 ret
              3: br x16"
            ),
            ".cfi_endproc",
            sym $handler,
        )
    };
}

impl Registers {
    /// The arguments after the first `named`, which are all integers or pointers. `stack` has those that the
    /// registers had no room for.
    pub(crate) fn list(&self, named: usize, stack: *const u8) -> List {
        allocator::by_arch!(
            List {
                general_offset: 8 * named as u32,
                vector_offset: size_of_val(&self.general) as u32,
                stack,
                registers: (&raw const *self).cast(),
            },
            List {
                stack,
                general_end: self.general.as_ptr_range().end.cast(),
                vector_end: self.vector.as_ptr_range().end.cast(),
                general_offset: 8 * named as i32 - size_of_val(&self.general) as i32,
                vector_offset: -(size_of_val(&self.vector) as i32),
            }
        )
    }
}
