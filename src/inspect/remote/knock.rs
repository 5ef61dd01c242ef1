//! A trim by a thread that was waiting in a system call, for a process that makes no call of the allocator.
//!
//! The command stops such a thread, sets its registers in one step, and lets it go. All else happens here, the
//! way back too, so the command may die at any moment. A system call destroys `rcx` and `r11`, which leaves those free:
//!
//! | Register | Has |
//! |---|---|
//! | `rip` | The address of [`entry`], plus two. The kernel takes two off if it means the call to be made again |
//! | `rcx` | The address of the `syscall` instruction |
//! | `r11` | The thread's signal mask, and which signals [end](ending) that call |

use super::{alone, heaps, trim_if_wanted};
use crate::beacon::ending;
use crate::os::signal;
use crate::sys::keeping_errno;

/// Many times what an unoptimised trim takes.
const STACK: usize = 128 << 10;
/// The extended state up to AVX-512. Nothing here touches the rest.
const SAVED: usize = 2688;

/// Keeps every register, the flags and the red zone. It takes [`KNOCK_ROOM`](crate::beacon::KNOCK_ROOM) bytes of the
/// thread's stack, which may be a coroutine's, and maps another for the rest. Signals are blocked meanwhile: the program
/// takes the thread to be in its wait, from where a handler may jump out, and that would leave the locks held.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn entry() {
    core::arch::naked_asm!(
        ".cfi_startproc simple
         .cfi_signal_frame
         .cfi_def_cfa rsp, 0
         .cfi_register rip, rcx
         .byte 0xeb, 3f - 2f # A jump of just two bytes.
      2: lea rcx, [rcx + 2] # The call has ended.
         lea rsp, [rsp - 128]
         .cfi_def_cfa_offset 128
         pushfq
         .cfi_def_cfa_offset 136
         and r11, ~{endings}
         jmp 4f
         .cfi_def_cfa_offset 0
      3: lea rsp, [rsp - 128]
         .cfi_def_cfa_offset 128
         pushfq
         .cfi_def_cfa_offset 136
      4:
         .irp value, rcx, rax, rdx, rsi, rdi, r8, r9, r10, rbx, r11, -1
         push \\value
         .cfi_adjust_cfa_offset 8
         .endr
         .cfi_offset rip, -144
         .cfi_offset rbx, -208
         mov rbx, rsp
         .cfi_def_cfa_register rbx

         mov eax, {sigprocmask} # The command has done this too, unless it died.
         mov edi, {set_mask}
         mov rsi, rbx
         xor edx, edx
         mov r10d, 8
         syscall
         test rax, rax
         jnz 6f
         mov eax, {mmap}
         xor edi, edi
         mov esi, {stack}
         mov edx, {access}
         mov r10d, {flags}
         mov r8, -1
         xor r9d, r9d
         syscall
         test rax, rax
         js 6f

         lea rsp, [rax + {stack} - {saved}]
         mov eax, 0xff
         xor edx, edx
         xsave64 [rsp]
         cld
         mov rdi, [rbx + 8]
         call {visit}
         test al, al
         jz 5f
         mov qword ptr [rbx + 72], {interrupted} # These are the saved rax and rcx.
         add qword ptr [rbx + 80], 2
      5: mov eax, 0xff
         xor edx, edx
         xrstor64 [rsp]

         mov eax, {munmap}
         lea rdi, [rsp + {saved} - {stack}]
         mov esi, {stack}
         mov rsp, rbx
         syscall
      6: mov eax, {sigprocmask}
         mov edi, {set_mask}
         lea rsi, [rbx + 8]
         xor edx, edx
         mov r10d, 8
         syscall

         .cfi_def_cfa_register rsp
         .irp register, r11, r11, rbx, r10, r9, r8, rdi, rsi, rdx, rax, rcx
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
        endings = const ending::BY_ANY_HANDLER | ending::UNLESS_RESTARTING,
        interrupted = const -libc::EINTR,
        sigprocmask = const libc::SYS_rt_sigprocmask,
        set_mask = const libc::SIG_SETMASK,
        mmap = const libc::SYS_mmap,
        munmap = const libc::SYS_munmap,
        access = const libc::PROT_READ | libc::PROT_WRITE,
        flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        stack = const STACK,
        saved = const SAVED,
    )
}

/// Returns whether a signal came meanwhile that would have ended the system call, which then fails with `EINTR`.
extern "C" fn visit(mask: u64) -> bool {
    keeping_errno(|| {
        alone(|beacon| heaps::unless_any_lock_is_held(|| trim_if_wanted(beacon)));
        signal::handlers_due(mask).any(|restarts| {
            mask & ending::BY_ANY_HANDLER != 0 || mask & ending::UNLESS_RESTARTING != 0 && !restarts
        })
    })
}
