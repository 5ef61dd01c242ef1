//! What the C library is built on. This is not part of the public interface.
//!
//! An alignment is a power of two, or the request may fail. Failure is a null pointer with `errno`
//! set to `ENOMEM`, and nothing else changes `errno`.

use core::fmt::{self, Write};
use core::ptr::NonNull;

pub use crate::call::{Call, Function};
use crate::fault::{Detail, Fault, FaultKind};
pub use crate::heap::calls::Pending;
pub use crate::heap::process::prefault;
use crate::heap::{self, Given, Handle, Request, calls, diagnose, process};
#[cfg(native_asm)]
pub use crate::inspect::interpose::fork::{ForkHandler, register_atfork};
pub use crate::inspect::interpose::lookup::{
    is_defined_earlier, is_imported, libc_definition, next_definition, next_definitions,
};
pub use crate::inspect::interpose::pages::with_own_data_writable;
pub use crate::inspect::interpose::redirect::redirect_libc;
pub use crate::inspect::os::sandbox::enter_sandbox;
pub use crate::inspect::stack::module::program_has_the_crates_malloc;
pub use crate::inspect::stack::symbol::for_each_definition;
use crate::inspect::startup;
pub use crate::inspect::startup::{PRESETS, option_table, read_config};
pub use crate::inspect::stats::glibc::{log_stats, write_malloc_info};
use crate::inspect::text::Message;
use crate::leaks::{self, Checkpoint, Leaks};
use crate::named::Heap;
use crate::options::BUILT_IN;
use crate::sync::{AtomicBool, Relaxed};
pub use crate::sys::process::boundary;
use crate::sys::{self, Untrusted, Width, large, region};

static OPTIONS: crate::Options = BUILT_IN;

/// Starts the default heap, if no call has yet.
pub fn start() {
    process::start(&OPTIONS);
}

/// The same, from the C library's constructor, which knows whether the program's `malloc` comes here.
pub fn start_library(is_served: bool) {
    startup::IS_UNSERVED.store(!is_served, Relaxed);
    start();
    startup::tell_if_unserved();
}

/// Makes the whole pages of a static read-only, if the system allows.
///
/// # Safety
/// Nothing writes to it again.
pub unsafe fn make_read_only<T>(value: &'static T) {
    // SAFETY: as the caller promised.
    unsafe { sys::roots::seal(value) }
}

/// Runs `work` and restores `errno` afterwards.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    sys::keeping_errno(work)
}

/// The handler of `SIGSEGV`, for the functions that would displace it.
pub mod segv {
    pub use crate::inspect::os::signal::segv::{displaced_by, go_in_front};
}

/// Writes one line to the log.
pub fn log(line: fmt::Arguments<'_>) {
    let _ = writeln!(Message::new(), "slimguard: {line}");
}

/// The first half of allocating in the thread's current heap, which serves most calls and calls
/// nothing. The block is zeroed if the function says so.
#[inline(always)]
pub fn allocate_narrow(size: usize, align: usize, call: Call) -> Option<NonNull<u8>> {
    calls::allocate_cached(Request { size, align }, call, Width::Narrow)
}

/// The second half.
#[inline(always)]
pub fn allocate_other(size: usize, align: usize, call: Call) -> *mut u8 {
    calls::allocate_other(Request { size, align }, call, &OPTIONS)
}

/// The first half of freeing a block of any heap. `size` is what the caller claims.
///
/// # Safety
/// If `block` is a live block, nothing uses it once either half has freed it.
#[inline(always)]
pub unsafe fn free_narrow(block: *mut u8, size: Option<usize>, call: Call) -> Result<(), Pending> {
    // SAFETY: as the caller promised.
    calls::free_narrow(Given::new(unsafe { Untrusted::new(block) }, size), call)
}

/// The second half. It does nothing for null.
#[inline(always)]
pub fn free_other(pending: Pending, size: Option<usize>, call: Call) {
    calls::free_other(pending, size, call, &OPTIONS);
}

/// Resizes a block, which is not null, within its heap. Size zero makes an empty block.
///
/// # Safety
/// If the result is not null, nothing uses `block` afterwards.
#[inline(always)]
pub unsafe fn reallocate(block: *mut u8, size: usize, align: usize, call: Call) -> *mut u8 {
    // SAFETY: as the caller promised.
    let given = Given::new(unsafe { Untrusted::new(block) }, None);
    calls::resize(given, Request { size, align }, call, &OPTIONS)
}

/// The exact size of the live block that starts at `block`, or zero.
pub fn usable_size(block: *const u8) -> usize {
    crate::query::block(block).filter(|found| found.start == block).map_or(0, |found| found.size)
}

/// The process's `check_copies`, once it has started.
pub fn copy_checks() -> Option<crate::CheckCopies> {
    crate::inspect::startup::process().map(crate::Options::check_copies)
}

/// The bytes from `address` to the end of the live block that it is in. That is `usize::MAX` in
/// memory that is not ours, and zero in memory of ours that is in no live block.
#[inline(always)]
pub fn room(address: usize) -> usize {
    match region::near(address).map(|region| (region, region.any().place(address))) {
        Some((_, Some(place))) => place.room(),
        Some((region, None)) if region.contains(address) => 0,
        _ => large::find(address).map_or(usize::MAX, |entry| entry.room(address)),
    }
}

/// Whether `len` bytes at `address` are within its [`room`], as far as a lookup that calls nothing
/// can tell.
#[inline(always)]
pub fn surely_fits(address: usize, len: usize) -> bool {
    let Some(region) = region::near(address) else { return large::surely_fits(address, len) };
    match (region.known(Width::Narrow), region.known(Width::Wide)) {
        (Some(narrow), _) => narrow.holds(address, len),
        (_, Some(wide)) => wide.holds(address, len),
        _ => false,
    }
}

/// Reports that `function` was about to touch more bytes from `at` than there is [`room`] for.
/// It returns only in report mode.
#[cold]
pub fn report_range(function: &'static str, at: usize, len: usize, is_write: bool, caller: usize) {
    let (detail, block) =
        (Detail::Range { function, len, is_write }, diagnose::block_meant(at, len));
    let fault = match block {
        Some(block) if !block.is_live() => block.fault_at(FaultKind::UseAfterFree, at, detail),
        Some(block) if at < block.address => block.fault_at(FaultKind::Underflow, at, detail),
        Some(block) => block.fault_at(FaultKind::Overflow, at, detail),
        None => Fault::new(FaultKind::Overflow, at, detail),
    };
    let heap = block.and_then(|block| process::state(block.heap));
    let call = Call { function: Function::Check, caller };
    process::get().inspect(|process| process.raise(heap, &fault, call));
}

/// Keeps every thread's lists empty from now on, so that [`allocate_narrow`] serves nothing.
pub fn forgo_caches() {
    heap::CACHES_ARE_FORGONE.store(true, Relaxed);
}

/// Turns `check_delete` off for good, since `new` and `delete` no longer both come here.
pub fn stand_down_delete_checks() {
    heap::FAMILIES_ARE_MIXED.store(true, Relaxed);
}

/// Releases the empty pages of all heaps, and returns about how many bytes that was.
#[inline(always)]
pub fn trim() -> usize {
    let call = Call { function: Function::Check, caller: boundary() };
    process::handles().filter_map(process::enter).map(|heap| process::trim(heap, call)).sum()
}

/// Turns `release` off in the default heap, or on again if this turned it off. `lock=on` prevents both.
pub fn pause_release(pauses: bool) {
    static IS_PAUSED: AtomicBool = AtomicBool::new(false);
    let change = |options: &crate::Options| {
        let is_paused = pauses && (options.release || IS_PAUSED.load(Relaxed));
        let was_paused = IS_PAUSED.swap(is_paused, Relaxed);
        Ok(options.with_release(!pauses && (options.release || was_paused)))
    };
    process::start(&OPTIONS)
        .inspect(|process| _ = process.heaps.state(0).map(|heap| heap.change_options(&change)));
}

/// Gives up a heap without destroying it. The default heap's handle is zero.
pub fn into_handle(heap: Heap) -> u64 {
    core::mem::ManuallyDrop::new(heap).handle.0
}

/// The heap for any handle. Using a stale or wild one is a fault.
///
/// # Safety
/// The result is dropped, reset or made current only as the owner of the heap could do safely.
pub unsafe fn from_handle(handle: u64) -> core::mem::ManuallyDrop<Heap> {
    core::mem::ManuallyDrop::new(Heap { handle: Handle(handle) })
}

/// Whether the heap has not been destroyed. If it has, that is a fault.
pub fn exists(heap: &Heap) -> bool {
    heap.enter().is_some()
}

/// The handle that a query found.
pub fn handle_of(heap: crate::HeapId) -> u64 {
    heap.0.0
}

/// Allocates in the heap with this handle.
pub fn allocate_in(handle: u64, size: usize, align: usize, call: Call) -> *mut u8 {
    calls::allocate_in(Handle(handle), Request { size, align }, call, &OPTIONS)
}

/// Makes a heap this thread's current one, and returns the one before. `None` means that the
/// thread has no state to keep it in.
///
/// # Safety
/// No block that is allocated meanwhile is used after the heap is reset or destroyed.
pub unsafe fn set_current(handle: u64) -> Option<u64> {
    start();
    Some(process::set_current(Handle(handle))?.0)
}

/// A checkpoint as C holds it.
pub fn checkpoint_number(checkpoint: Checkpoint) -> u64 {
    checkpoint.0.into()
}

/// The checkpoint with this number, if one has been made.
pub fn checkpoint(number: u64) -> Option<Checkpoint> {
    let made = |&number: &u32| number <= heap::CHECKPOINT.load(Relaxed);
    number.try_into().ok().filter(made).map(Checkpoint)
}

/// Gives `work` the result of [`lost`](leaks::lost), without searching the frame of `work`.
#[inline]
pub fn with_lost<T>(since: Checkpoint, work: impl FnOnce(Result<Leaks, leaks::Error>) -> T) -> T {
    crate::inspect::stack::below_the_program(move |stack| work(leaks::lost_from(stack, since)))
}

#[test]
fn no_alignment_makes_a_safe_call_write_outside_its_slot() {
    crate::testing::alone(|| {
        let heap = into_handle(Heap::new("odd", crate::Options::new()).unwrap());
        for align in [0, 3, 24, 4095, usize::MAX] {
            assert!(
                allocate_in(heap, 300, align, Call { function: Function::Aligned, caller: 0 })
                    .is_null()
            );
        }
    });
}
