//! The entry of `sprintf` and the other variadic forms. Stable Rust can't define such a function,
//! so this does by hand what a C compiler does for `va_start`.

use super::call::Call;
use super::format::{Form, Print};
use super::list::List;
use crate::wrapped::next::next;

/// The registers that may hold arguments.
#[repr(C)]
struct Registers {
    general: [usize; allocator::by_arch!(6, 8)],
    vector: [u128; 8],
}

/// What the stub does next.
#[repr(C)]
struct Outcome {
    result: isize,
    /// If not zero, the function that takes the call over, with the registers as they were.
    next: usize,
}

/// Saves the registers, and calls [`with_registers`].
#[unsafe(naked)]
pub unsafe extern "C" fn print<const ID: usize, F: Form>() {
    core::arch::naked_asm!(
        allocator::start_of_stub!(),
        allocator::by_arch!(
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
        sym with_registers::<ID, F>,
    )
}

/// `stack` has the arguments that the registers had no room for.
unsafe extern "C" fn with_registers<const ID: usize, F: Form>(
    registers: &Registers,
    stack: *const u8,
    caller: usize,
) -> Outcome {
    let list = allocator::by_arch!(
        List {
            general_offset: 8 * F::NAMED as u32,
            vector_offset: size_of_val(&registers.general) as u32,
            stack,
            registers: (&raw const *registers).cast(),
        },
        List {
            stack,
            general_end: registers.general.as_ptr_range().end.cast(),
            vector_end: registers.vector.as_ptr_range().end.cast(),
            general_offset: -(size_of_val(&registers.general[F::NAMED..]) as i32),
            vector_offset: -(size_of_val(&registers.vector) as i32),
        }
    );
    // SAFETY: the arguments are the caller's.
    unsafe {
        match Print::new::<F>(&registers.general, list).run(Call { id: ID, caller }) {
            Some(result) => Outcome { result: result as isize, next: 0 },
            None => Outcome { result: 0, next: next(ID) },
        }
    }
}
