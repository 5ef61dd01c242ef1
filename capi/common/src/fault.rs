//! The fault callback and count.

use core::ffi::{c_char, c_void};
use core::hint::spin_loop;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use allocator::{FaultKind, FaultReport};

/// What the program did wrong. Later versions may add kinds.
#[derive(Clone, Copy)]
#[repr(C)]
#[expect(non_camel_case_types, reason = "the names are C's")]
pub enum slimguard_fault_kind {
    /// A kind that this header has no name for.
    SLIMGUARD_FAULT_OTHER,
    /// A write after the end of a block.
    SLIMGUARD_FAULT_OVERFLOW,
    /// A write before the start of a block.
    SLIMGUARD_FAULT_UNDERFLOW,
    /// A free of a block that is already free.
    SLIMGUARD_FAULT_DOUBLE_FREE,
    /// A free of an address that is not the start of a block.
    SLIMGUARD_FAULT_INVALID_FREE,
    /// A realloc of an address that is not the start of a live block.
    SLIMGUARD_FAULT_INVALID_REALLOC,
    /// A write to a freed block, found afterwards.
    SLIMGUARD_FAULT_WRITE_AFTER_FREE,
    /// A free that states another size than the block has.
    SLIMGUARD_FAULT_WRONG_SIZE,
    /// A free by a function that doesn't match the one that allocated the block.
    SLIMGUARD_FAULT_WRONG_FAMILY,
    /// Use of a destroyed heap's handle or block.
    SLIMGUARD_FAULT_DESTROYED_HEAP,
    /// A call such as memcpy that was about to touch a freed block.
    SLIMGUARD_FAULT_USE_AFTER_FREE,
}

/// What a fault callback is told. It is valid until the callback returns.
#[repr(C)]
pub struct slimguard_fault {
    /// What went wrong.
    pub kind: slimguard_fault_kind,
    /// The block, or the pointer that was refused.
    pub address: *const c_void,
    /// The size of the block, or 0 if there is none.
    pub size: usize,
    /// From the start of the block to the damage or the refused pointer, or 0 if there is no block.
    pub offset: isize,
    /// The name of the heap, which is empty if none is involved.
    pub heap: *const c_char,
    /// The return address of the call that detected the fault, or NULL.
    pub caller: *const c_void,
}

/// Receives a fault, and the context that it was registered with.
#[expect(non_camel_case_types, reason = "the name is C's")]
pub type slimguard_fault_callback =
    Option<unsafe extern "C" fn(fault: *const slimguard_fault, context: *mut c_void)>;

/// Odd while the pair below changes, so that no callback gets another's context.
static VERSION: AtomicUsize = AtomicUsize::new(0);
static CALLBACK: AtomicUsize = AtomicUsize::new(0);
static CONTEXT: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Sets the function that is called for each fault in any heap, or removes it if it is NULL.
///
/// It runs on the thread that met the fault, after the report and before any abort. It may
/// allocate, and must return or end the process: no longjmp, no exception. It is not called for a
/// SIGSEGV, or for a fault that it causes itself.
///
/// # Safety
/// The callback and its context stay valid while any thread may meet a fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_set_fault_callback(
    callback: slimguard_fault_callback,
    context: *mut c_void,
) {
    while VERSION.fetch_or(1, SeqCst) & 1 != 0 {
        spin_loop();
    }
    CALLBACK.store(callback.map_or(0, |callback| callback as usize), SeqCst);
    CONTEXT.store(context, SeqCst);
    VERSION.fetch_add(1, SeqCst);
    allocator::set_fault_callback(Some(forward));
}

/// The faults detected in this process so far, whether or not a report was written.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_fault_count() -> u64 {
    allocator::fault_count()
}

fn registered() -> (slimguard_fault_callback, *mut c_void) {
    loop {
        let version = VERSION.load(SeqCst);
        let (callback, context) = (CALLBACK.load(SeqCst), CONTEXT.load(SeqCst));
        if version & 1 == 0 && VERSION.load(SeqCst) == version {
            // SAFETY: `slimguard_set_fault_callback` stored a value of this type.
            let callback =
                unsafe { core::mem::transmute::<usize, slimguard_fault_callback>(callback) };
            return (callback, context);
        }
        spin_loop();
    }
}

fn forward(report: &FaultReport<'_>) {
    use slimguard_fault_kind::*;
    let (Some(callback), context) = registered() else { return };
    let mut heap = [0u8; 256];
    heap[..255].iter_mut().zip(report.heap.bytes()).for_each(|(to, from)| *to = from);
    let fault = slimguard_fault {
        kind: match report.kind {
            FaultKind::Overflow => SLIMGUARD_FAULT_OVERFLOW,
            FaultKind::Underflow => SLIMGUARD_FAULT_UNDERFLOW,
            FaultKind::DoubleFree => SLIMGUARD_FAULT_DOUBLE_FREE,
            FaultKind::InvalidFree => SLIMGUARD_FAULT_INVALID_FREE,
            FaultKind::InvalidRealloc => SLIMGUARD_FAULT_INVALID_REALLOC,
            FaultKind::WriteAfterFree => SLIMGUARD_FAULT_WRITE_AFTER_FREE,
            FaultKind::WrongSize => SLIMGUARD_FAULT_WRONG_SIZE,
            FaultKind::WrongFamily => SLIMGUARD_FAULT_WRONG_FAMILY,
            FaultKind::DestroyedHeap => SLIMGUARD_FAULT_DESTROYED_HEAP,
            FaultKind::UseAfterFree => SLIMGUARD_FAULT_USE_AFTER_FREE,
            _ => SLIMGUARD_FAULT_OTHER,
        },
        address: report.address as *const c_void,
        size: report.size.unwrap_or(0),
        offset: report.offset.unwrap_or(0),
        heap: heap.as_ptr().cast(),
        caller: report.caller.unwrap_or(0) as *const c_void,
    };
    // SAFETY: whoever registered the callback vouched for it and its context.
    unsafe { callback(&fault, context) }
}
