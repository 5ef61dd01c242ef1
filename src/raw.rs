//! What the C library is built on. This is not part of the public interface.
//!
//! An alignment is a power of two, or the request may fail. Failure is a null pointer with `errno`
//! set to `ENOMEM`, and nothing else changes `errno`.

use core::fmt::{self, Write};

pub use crate::call::{Call, Function};
use crate::fault::{Detail, Fault, FaultKind};
use crate::heap::{self, Handle, PointerArgument, Request, calls, diagnose, process};
use crate::leaks::{self, Checkpoint, Leaks};
#[cfg(native_asm)]
pub use crate::loader::atfork::{ForkHandler, register_atfork};
pub use crate::loader::lookup::{
    for_each_definition, is_defined_earlier, libc_definition, next_definition, next_definitions,
};
pub use crate::loader::module::program_has_the_crates_malloc;
use crate::log::Message;
use crate::named::Heap;
use crate::options::BUILT_IN;
pub use crate::os::bytes::Bytes;
pub use crate::os::environment::with_variable;
use crate::startup;
pub use crate::startup::{PRESETS, option_table};
use crate::sync::{AtomicBool, Relaxed};
pub use crate::sys::process::boundary;
use crate::sys::{Untrusted, Width, large, region};
pub use crate::sys::{fail, keeping_errno, roots::make_read_only};

/// What a call from C starts the default heap with.
pub(crate) const C_OPTIONS: Option<&crate::Options> = Some(&BUILT_IN);

/// Starts the default heap, if no call has yet.
pub fn start() {
    process::start(C_OPTIONS);
}

/// Starts it from the C library's constructor, which knows whether the program's `malloc` comes here.
pub fn start_library(is_served: bool) {
    startup::IS_UNSERVED.store(!is_served, Relaxed);
    start();
    startup::tell_if_unserved();
}

/// The handler of `SIGSEGV`, for the functions that would displace it.
pub mod segv {
    pub use crate::inspect::report::segv::{displaced_by, install_in_front};
}

/// What a program says about its leaks.
pub mod leak_hints {
    pub use crate::inspect::leaks::hints::{add_root, keep, keep_new_blocks, remove_root};
    pub use crate::inspect::leaks::report::check_now;
}

/// Appends to a file that exists, in one write.
pub fn append(path: &core::ffi::CStr, bytes: &[u8]) {
    keeping_errno(|| {
        if let Ok(file) = crate::os::file::Descriptor::open(path, libc::O_WRONLY | libc::O_APPEND) {
            let _ = file.write_all(bytes);
            file.close();
        }
    });
}

/// Writes one line to the log.
pub fn log(line: fmt::Arguments<'_>) {
    let _ = writeln!(Message::new(), "slimguard: {line}");
}

/// Resizes a block, which is not null, within its heap. Size zero makes an empty block.
///
/// # Safety
/// If the result is not null, nothing uses `block` afterwards.
#[inline(always)]
pub unsafe fn reallocate(block: *mut u8, size: usize, align: usize, call: Call) -> *mut u8 {
    // SAFETY: as the caller promised.
    let argument = PointerArgument::new(unsafe { Untrusted::new(block) }, None);
    calls::resize(argument, Request { size, align }, call, C_OPTIONS)
}

/// The exact size of the live block that starts at `block`, or zero.
pub fn usable_size(block: *const u8) -> usize {
    crate::query::block(block).filter(|found| found.start == block).map_or(0, |found| found.size)
}

/// The process's `check_copies`, once it has started.
pub fn copy_checks() -> Option<crate::CheckCopies> {
    crate::startup::process().map(crate::Options::check_copies)
}

/// The bytes from `address` to the end of the live block that it is in. That is `usize::MAX` in
/// memory that is not ours, and zero in memory of ours that is in no live block.
#[inline(always)]
pub fn room(address: usize) -> usize {
    match region::near(address).map(|region| (region, region.lookup().place(address))) {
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
    match (region.for_cached_path(Width::Narrow), region.for_cached_path(Width::Wide)) {
        (Some(narrow), _) => narrow.holds(address, len),
        (_, Some(wide)) => wide.holds(address, len),
        _ => false,
    }
}

/// Reports that `function` was about to touch more bytes from `at` than there is [`room`] for.
/// It returns only in report mode.
#[cold]
pub fn report_range(function: &'static str, at: usize, len: usize, is_write: bool, caller: usize) {
    raise_range(function, at, len, is_write, caller);
}

/// As [`report_range`], for a read that is then made all the same.
#[cold]
pub fn report_read(function: &'static str, at: usize, len: usize, caller: usize) {
    crate::inspect::report::note_reported(&raise_range(function, at, len, false, caller));
}

fn raise_range(
    function: &'static str,
    at: usize,
    len: usize,
    is_write: bool,
    caller: usize,
) -> Fault {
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
    fault
}

/// Turns `check_delete` off for good, since `new` and `delete` no longer both come here.
pub fn disable_delete_checks() {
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
    process::start(C_OPTIONS)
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
    heap.check_exists()
}

/// The handle that a query found.
pub fn handle_of(heap: crate::HeapId) -> u64 {
    heap.0.0
}

/// Allocates in the heap with this handle.
pub fn allocate_in(handle: u64, size: usize, align: usize, call: Call) -> *mut u8 {
    calls::allocate_in(Handle(handle), Request { size, align }, call, C_OPTIONS)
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

#[cfg(test)]
mod tests;
