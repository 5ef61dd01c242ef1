//! A trim by a thread that was waiting in a system call, for a process that makes no call of the allocator.
//!
//! The command stops such a thread, sets three of its registers in one step, and lets it go. All else happens here, the
//! way back too, so the command may die at any moment. A system call destroys `rcx` and `r11`, which leaves those free:
//!
//! | Register | Has |
//! |---|---|
//! | `rip` | The address of [`entry`], plus two. The kernel takes two off if it means the call to be made again |
//! | `rcx` | The address of the `syscall` instruction |
//! | `r11` | A [`Signals`] |

use super::{alone, heaps, trim_if_wanted};
use crate::beacon::Signals;
use crate::os::signal;
use crate::sys::keeping_errno;

/// What is added to a [`Signals`] for a call that has ended already.
const ENDED: usize = 16;

/// It keeps every register, the flags and the red zone. Of the extended state it saves all up to AVX-512, which
/// takes 2,688 bytes; nothing here touches the rest.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn entry() {
    core::arch::naked_asm!(
        ".cfi_startproc simple
         .cfi_signal_frame
         .cfi_def_cfa rsp, 0
         .cfi_register rip, rcx
         .byte 0xeb, 4f - 3f # A jump of just two bytes.
      3: lea rcx, [rcx + 2]
         lea r11, [r11 + {ended}]
      4: lea rsp, [rsp - 128]
         .cfi_adjust_cfa_offset 128
         pushfq
         .cfi_adjust_cfa_offset 8
         .irp register, rcx, rax, rdx, rsi, rdi, r8, r9, r10, rbx
         push \\register
         .cfi_adjust_cfa_offset 8
         .endr
         .cfi_offset rip, -144
         .cfi_offset rbx, -208
         mov rbx, rsp
         .cfi_def_cfa_register rbx
         sub rsp, 2688
         and rsp, -64
         xor edx, edx
         .irp word, 0, 1, 2, 3, 4, 5, 6, 7
         mov [rsp + 512 + 8 * \\word], rdx
         .endr
         mov eax, 0xff
         xsave64 [rsp]
         cld
         mov rdi, r11
         call {visit}
         test al, al
         jz 2f
         mov qword ptr [rbx + 56], {interrupted}
         add qword ptr [rbx + 64], 2
      2: mov eax, 0xff
         xor edx, edx
         xrstor64 [rsp]
         mov rsp, rbx
         .cfi_def_cfa_register rsp
         .irp register, rbx, r10, r9, r8, rdi, rsi, rdx, rax, rcx
         pop \\register
         .cfi_adjust_cfa_offset -8
         .endr
         .cfi_restore rbx
         .cfi_register rip, rcx
         popfq
         .cfi_adjust_cfa_offset -8
         lea rsp, [rsp + 128]
         .cfi_adjust_cfa_offset -128
         jmp rcx
         .cfi_endproc",
        visit = sym visit,
        ended = const ENDED,
        interrupted = const -libc::EINTR,
    )
}

/// Returns whether a signal came meanwhile that would have ended the system call, which then fails with `EINTR`.
extern "C" fn visit(signals: usize) -> bool {
    let trim = || alone(|beacon| heaps::unless_any_lock_is_held(|| trim_if_wanted(beacon)));
    keeping_errno(|| {
        if signals % ENDED == Signals::Untouched as usize {
            trim();
            return false;
        }
        signal::holding_back(trim, |action| {
            signals == Signals::EndedByAny as usize
                || signals == Signals::EndedUnlessRestarting as usize
                    && action.sa_flags & libc::SA_RESTART == 0
        })
    })
}
