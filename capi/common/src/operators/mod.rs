//! The 20 forms of C++'s `operator new` and `operator delete`, with no link to a C++ runtime.
//!
//! The standard defines every form in terms of a simpler one, its *parent*, and a program may
//! replace any of them. While none is replaced, each goes straight to the heap and tells it the
//! family and the size. Otherwise each defers to its parent, whoever defines that.

#![allow(
    named_asm_labels,
    reason = "Rust 1.88 applies it to naked functions, which are never copied"
)]

mod fallback;

use core::ffi::c_void;
use core::hint::black_box;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Release};

use allocator::raw::{self, Function};

use allocator::c_library::dispatch;
use allocator::c_library::stub::Caller;

use fallback::{New, Operator};

const UNKNOWN: u8 = 0;
const ALL_OURS: u8 = 1;
const SOME_REPLACED: u8 = 2;

/// Settled at the first call, which can come before any constructor of ours.
static BINDING: AtomicU8 = AtomicU8::new(UNKNOWN);

#[inline(always)]
fn all_ours() -> bool {
    let binding = BINDING.load(Acquire);
    binding == ALL_OURS || (binding == UNKNOWN && settle_binding())
}

#[cold]
fn settle_binding() -> bool {
    // The compiler would take two names for two addresses.
    let ours = black_box(&BINDINGS).iter().all(|&(bound, own)| bound as usize == own as usize);
    if !ours {
        // A program's own `new` gets blocks from `malloc`, and its own `delete` calls `free`.
        raw::disable_delete_checks();
    }
    BINDING.store(if ours { ALL_OURS } else { SOME_REPLACED }, Release);
    ours
}

/// What the stub of `operator new` does next: return a block, or jump to another operator.
#[repr(C)]
struct Next {
    /// The block or null, or else the size to give to the operator.
    value: usize,
    /// Takes the call over, if there is no block.
    operator: Option<Operator>,
}

#[inline(always)]
fn new(form: &'static New, size: usize, alignment: usize, caller: Caller) -> Next {
    if !all_ours()
        && let Some(parent) = form.parent
    {
        return Next { value: size, operator: Some(fallback::when_replaced(form, parent)) };
    }
    let block = match (form.aligned, form.function) {
        (false, Function::New) => dispatch::allocate(size, caller, || Function::New),
        (false, _) => dispatch::allocate(size, caller, || Function::NewArray),
        (true, function) if alignment.is_power_of_two() => {
            dispatch::allocate_aligned(size, alignment, caller.of(function))
        }
        (true, _) => null_mut(),
    };
    if block.is_null()
        && let operator @ Some(_) = fallback::when_out_of_memory(form, caller.address())
    {
        // A runtime may round the size up to the alignment, and libstdc++ lets that wrap around to
        // a small one. This size can't wrap, and fails as surely as any larger.
        return Next { value: size.min(isize::MAX as usize), operator };
    }
    Next { value: block as usize, operator: None }
}

/// One form of `operator delete`.
struct Delete {
    parent: Option<Operator>,
    function: Function,
    aligned: bool,
    sized: bool,
}

/// # Safety
/// The arguments are those of a call of this form.
#[inline(always)]
unsafe fn delete(form: &Delete, block: *mut c_void, second: usize, third: usize, caller: Caller) {
    if !all_ours()
        && let Some(parent) = form.parent
    {
        // SAFETY: a parent takes the block, and the alignment if this form has one.
        return unsafe {
            if form.aligned {
                type Aligned = unsafe extern "C" fn(*mut c_void, usize);
                let alignment = if form.sized { third } else { second };
                core::mem::transmute::<Operator, Aligned>(parent)(block, alignment)
            } else {
                core::mem::transmute::<Operator, unsafe extern "C" fn(*mut c_void)>(parent)(block)
            }
        };
    }
    let size = form.sized.then_some(second);
    // SAFETY: the program gives the block up.
    unsafe {
        match form.function {
            Function::Delete => dispatch::free(block, size, caller, || Function::Delete),
            _ => dispatch::free(block, size, caller, || Function::DeleteArray),
        }
    }
}

/// Makes the operator weak, so that the archive links beside a program's own, and gives it a second
/// name that nothing can take over.
macro_rules! own_label {
    ($symbol:ident) => {
        concat!(
            concat!(".weak ", stringify!($symbol), "\n"),
            concat!(".globl slimguard_own", stringify!($symbol), "\n"),
            concat!(".hidden slimguard_own", stringify!($symbol), "\n"),
            concat!("slimguard_own", stringify!($symbol), ":"),
        )
    };
}

/// `std::bad_alloc` can't pass through a Rust frame. So this calls `{}` for a [`Next`], and jumps
/// to its operator, with the other arguments as they were, only when no frame of ours is left.
macro_rules! new_stub {
    () => {
        allocator::by_arch!(
            "push rdi; .cfi_def_cfa_offset 16
             push rsi; .cfi_def_cfa_offset 24
             push rdx; .cfi_def_cfa_offset 32
             movq xmm0, [rsp + 24]
             call {}
             mov rcx, rdx
             pop rdx; .cfi_def_cfa_offset 24
             pop rsi; .cfi_def_cfa_offset 16
             pop rdi; .cfi_def_cfa_offset 8
             test rcx, rcx
             jnz 2f
             ret
          2: mov rdi, rax
             jmp rcx",
            "stp x29, x30, [sp, #-32]!
             .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24
             mov x29, sp
             stp x1, x2, [sp, #16]
             fmov d0, x30
             bl {}
             mov x16, x1
             ldp x1, x2, [sp, #16]
             ldp x29, x30, [sp], #32
             .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30
             cbnz x16, 2f
             ret
          2: br x16"
        )
    };
}

macro_rules! operators {
    (
        new { $($new:ident: $new_function:ident, $new_parent:expr, $($new_flag:ident)*;)* }
        delete { $($delete:ident: $function:ident, $parent:expr, $($flag:ident)*;)* }
    ) => {
        mod own {
            unsafe extern "C" {
                $(
                    #[link_name = concat!("slimguard_own", stringify!($new))]
                    pub(super) fn $new();
                )*
                $(
                    #[link_name = concat!("slimguard_own", stringify!($delete))]
                    pub(super) fn $delete();
                )*
            }
        }

        /// For each form, the definition that the loader chose, and ours.
        static BINDINGS: [(Operator, Operator); 20] =
            [$(($new, own::$new),)* $(($delete, own::$delete),)*];

        $(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $new() {
                core::arch::naked_asm!(
                    own_label!($new),
                    allocator::start_of_stub!(),
                    new_stub!(),
                    ".cfi_endproc",
                    sym $new::inner,
                )
            }

            #[expect(non_snake_case, reason = "it is named after the symbol")]
            mod $new {
                use super::*;

                pub(super) extern "C" fn inner(size: usize, alignment: usize, caller: Caller) -> Next {
                    const FORM: New = New {
                        symbol: stringify!($new),
                        own: own::$new,
                        parent: $new_parent,
                        function: Function::$new_function,
                        aligned: has!(aligned in $($new_flag)*),
                        nothrow: has!(nothrow in $($new_flag)*),
                    };
                    new(&FORM, size, alignment, caller)
                }
            }
        )*

        $(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $delete() {
                core::arch::naked_asm!(
                    own_label!($delete),
                    allocator::start_of_stub!(),
                    allocator::by_arch!("movq xmm0, [rsp]; jmp {}", "fmov d0, x30; b {}"),
                    ".cfi_endproc",
                    sym $delete::inner,
                )
            }

            #[expect(non_snake_case, reason = "it is named after the symbol")]
            mod $delete {
                use super::*;

                pub(super) unsafe extern "C" fn inner(
                    block: *mut c_void,
                    second: usize,
                    third: usize,
                    caller: Caller,
                ) {
                    const FORM: Delete = Delete {
                        parent: $parent,
                        function: Function::$function,
                        aligned: has!(aligned in $($flag)*),
                        sized: has!(sized in $($flag)*),
                    };
                    // SAFETY: the stub passes its arguments on.
                    unsafe { delete(&FORM, block, second, third, caller) }
                }
            }
        )*
    };
}

/// Whether a list of words has this one.
macro_rules! has {
    (aligned in aligned $($rest:ident)*) => { true };
    (sized in sized $($rest:ident)*) => { true };
    (nothrow in nothrow $($rest:ident)*) => { true };
    ($word:ident in $first:ident $($rest:ident)*) => { has!($word in $($rest)*) };
    ($word:ident in) => { false };
}

operators! {
    new {
        _Znwm: New, None, ;
        _Znam: NewArray, Some(_Znwm), ;
        _ZnwmRKSt9nothrow_t: New, Some(_Znwm), nothrow;
        _ZnamRKSt9nothrow_t: NewArray, Some(_Znam), nothrow;
        _ZnwmSt11align_val_t: New, None, aligned;
        _ZnamSt11align_val_t: NewArray, Some(_ZnwmSt11align_val_t), aligned;
        _ZnwmSt11align_val_tRKSt9nothrow_t: New, Some(_ZnwmSt11align_val_t), aligned nothrow;
        _ZnamSt11align_val_tRKSt9nothrow_t: NewArray, Some(_ZnamSt11align_val_t), aligned nothrow;
    }
    delete {
        _ZdlPv: Delete, None, ;
        _ZdaPv: DeleteArray, Some(_ZdlPv), ;
        _ZdlPvm: Delete, Some(_ZdlPv), sized;
        _ZdaPvm: DeleteArray, Some(_ZdaPv), sized;
        _ZdlPvRKSt9nothrow_t: Delete, Some(_ZdlPv), ;
        _ZdaPvRKSt9nothrow_t: DeleteArray, Some(_ZdaPv), ;
        _ZdlPvSt11align_val_t: Delete, None, aligned;
        _ZdaPvSt11align_val_t: DeleteArray, Some(_ZdlPvSt11align_val_t), aligned;
        _ZdlPvmSt11align_val_t: Delete, Some(_ZdlPvSt11align_val_t), aligned sized;
        _ZdaPvmSt11align_val_t: DeleteArray, Some(_ZdaPvSt11align_val_t), aligned sized;
        _ZdlPvSt11align_val_tRKSt9nothrow_t: Delete, Some(_ZdlPvSt11align_val_t), aligned;
        _ZdaPvSt11align_val_tRKSt9nothrow_t: DeleteArray, Some(_ZdaPvSt11align_val_t), aligned;
    }
}
