//! Named heaps and their options.
#![expect(non_camel_case_types, reason = "the names are C's")]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt::Display;
use core::mem::ManuallyDrop;

use allocator::raw::{self, Function, fail};
use allocator::{Heap, HeapError, OptionError, Options};

use allocator::c_library::dispatch::MALLOC_ALIGN;
use allocator::c_library::stub::Caller;
use allocator::c_library::{malloc, stream};

/// A heap's handle. It is a number and no pointer, so using a destroyed heap's is a reported fault.
pub type slimguard_heap = u64;

/// The heap of plain malloc, which always exists.
pub const SLIMGUARD_DEFAULT_HEAP: slimguard_heap = 0;

/// A size that holds any heap's name and its NUL.
#[expect(dead_code, reason = "it is for the header")]
pub const SLIMGUARD_NAME_SIZE: usize = 64;

/// The heap, or `None` after reporting that there is none.
pub(crate) fn existing(heap: slimguard_heap) -> Option<ManuallyDrop<Heap>> {
    // SAFETY: in C, it is the program that answers for blocks which outlive their heap.
    let heap = unsafe { raw::from_handle(heap) };
    raw::exists(&heap).then_some(heap)
}

/// Logs why `function` failed, and returns `errno`.
fn refuse(function: &str, errno: c_int, reason: impl Display) -> c_int {
    raw::log(format_args!("{function}: {reason}"));
    errno
}

fn refuse_options(function: &str, error: &OptionError) -> c_int {
    refuse(function, if error.is_frozen() { libc::EPERM } else { libc::EINVAL }, error)
}

/// Null is empty.
///
/// # Safety
/// `text` is null or a C string that outlives the result.
unsafe fn text<'a>(function: &str, what: &str, text: *const c_char) -> Result<&'a str, c_int> {
    // SAFETY: the caller vouches for it.
    let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
    text.to_str().map_err(|_| refuse(function, libc::EINVAL, format_args!("{what} must be UTF-8")))
}

/// Creates a heap, and stores its handle in *heap.
///
/// `options` is written like SLIMGUARD_OPTIONS, and changes the library's defaults; NULL leaves
/// them. Returns 0, ENOMEM, or EINVAL after one line in the log that says what is wrong.
///
/// # Safety
/// `name` is a string of at most 63 bytes, `options` is a string or NULL, and `heap` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_create(
    name: *const c_char,
    options: *const c_char,
    heap: *mut slimguard_heap,
) -> c_int {
    let me = "slimguard_heap_create";
    let create = || {
        if name.is_null() || heap.is_null() {
            return Err(refuse(me, libc::EINVAL, "the name and the result must not be NULL"));
        }
        // SAFETY: the program gave strings.
        let (name, options) = unsafe { (text(me, "a name", name)?, text(me, "options", options)?) };
        let options = Options::new().parse(options).map_err(|error| refuse_options(me, &error))?;
        let created = Heap::new(name, options).map_err(|error| match error {
            HeapError::OutOfMemory => libc::ENOMEM,
            error => refuse(me, libc::EINVAL, error),
        })?;
        // SAFETY: the program gave a place for the result.
        unsafe { heap.write(raw::into_handle(created)) };
        Ok(0)
    };
    create().unwrap_or_else(|errno| errno)
}

fn clear(function: &str, heap: slimguard_heap, clear: fn(ManuallyDrop<Heap>)) -> c_int {
    if heap == SLIMGUARD_DEFAULT_HEAP {
        return refuse(function, libc::EINVAL, "the default heap holds the C library's own blocks");
    }
    existing(heap).map(clear).map_or(libc::EINVAL, |()| 0)
}

/// Frees all of a heap's blocks, and ends it. Returns 0, or EINVAL for the default heap.
///
/// # Safety
/// Nothing uses those blocks afterwards, and the heap is no thread's current one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_destroy(heap: slimguard_heap) -> c_int {
    clear("slimguard_heap_destroy", heap, |heap| drop(ManuallyDrop::into_inner(heap)))
}

/// Frees all of a heap's blocks, and keeps the heap. Returns 0, or EINVAL for the default heap.
///
/// # Safety
/// Nothing uses those blocks afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_reset(heap: slimguard_heap) -> c_int {
    clear("slimguard_heap_reset", heap, |mut heap| heap.reset())
}

/// Gives a heap's empty pages back to the kernel, and returns about how many bytes that was.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_trim(heap: slimguard_heap) -> usize {
    existing(heap).map_or(0, |heap| heap.trim())
}

/// Checks every canary and freed slot of a heap now. Each piece of damage is a fault, and the
/// result is their number.
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_check(heap: slimguard_heap) -> usize {
    existing(heap).map_or(1, |heap| heap.check())
}

/// Copies a heap's name into `buffer` as snprintf would, and returns its length.
///
/// # Safety
/// `buffer` has `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_name(
    heap: slimguard_heap,
    buffer: *mut c_char,
    size: usize,
) -> usize {
    let name = existing(heap).map(|heap| heap.name());
    // SAFETY: the contract is the same.
    unsafe { stream::print(buffer, size, name.as_deref().unwrap_or_default()) }
}

/// Makes `heap` the one that malloc and new allocate in, on this thread. The one before is stored
/// in *previous, unless that is NULL.
///
/// Returns 0, or ENOMEM if the thread has no state to keep it in, as when it is ending.
///
/// # Safety
/// No block that is allocated meanwhile, even by a library, is used after the heap is reset or
/// destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_set_current(
    heap: slimguard_heap,
    previous: *mut slimguard_heap,
) -> c_int {
    if existing(heap).is_none() {
        return libc::EINVAL;
    }
    // SAFETY: the contract is the same, and `previous` is null or writable.
    unsafe {
        let Some(before) = raw::set_current(heap) else { return libc::ENOMEM };
        if !previous.is_null() {
            previous.write(before);
        }
    }
    0
}

/// Changes a heap's options, all or nothing. `options` is written like SLIMGUARD_OPTIONS.
///
/// Returns 0; or, after one line in the log, EINVAL for a mistake, or EPERM for an option that
/// shapes slots, belongs to the process or is locked.
///
/// # Safety
/// `options` is a string or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_set_options(
    heap: slimguard_heap,
    options: *const c_char,
) -> c_int {
    let me = "slimguard_heap_set_options";
    let change = || {
        // SAFETY: the program gave a string.
        let options = unsafe { text(me, "options", options) }?;
        let heap = existing(heap).ok_or(libc::EINVAL)?;
        heap.configure(options).map_err(|error| refuse_options(me, &error))
    };
    change().err().unwrap_or(0)
}

/// Writes the value of the option `key` into `buffer` as snprintf would, and returns its length,
/// or -1 if there is no such option. If `key` is NULL, it writes every option as key=value, in the
/// form that the calls above take.
///
/// # Safety
/// `key` is a string or NULL, and `buffer` has `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_get_option(
    heap: slimguard_heap,
    key: *const c_char,
    buffer: *mut c_char,
    size: usize,
) -> c_int {
    let Some(options) = existing(heap).map(|heap| heap.options()) else { return -1 };
    // SAFETY: the program gave a string and a buffer.
    unsafe {
        if key.is_null() {
            return stream::print(buffer, size, options) as c_int;
        }
        let value = options.get(CStr::from_ptr(key).to_str().unwrap_or_default());
        value.map_or(-1, |value| stream::print(buffer, size, value) as c_int)
    }
}

/// Like malloc, in this heap. Plain free and realloc take the block, on any thread.
/// cbindgen:postfix=SLIMGUARD_MALLOC SLIMGUARD_SIZE(2)
#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_malloc(heap: slimguard_heap, size: usize) -> *mut c_void {
    allocator::with_caller!(malloc_in, (heap, size))
}

extern "C" fn malloc_in(heap: slimguard_heap, size: usize, caller: Caller) -> *mut c_void {
    let call = caller.of(Function::Malloc);
    raw::allocate_in(heap, size, MALLOC_ALIGN, call).cast()
}

/// Like calloc, in this heap.
/// cbindgen:postfix=SLIMGUARD_MALLOC SLIMGUARD_SIZE(2, 3)
#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_calloc(
    heap: slimguard_heap,
    count: usize,
    size: usize,
) -> *mut c_void {
    allocator::with_caller!(calloc_in, (heap, count, size))
}

extern "C" fn calloc_in(
    heap: slimguard_heap,
    count: usize,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    let Some(total) = count.checked_mul(size) else { return fail(libc::ENOMEM) };
    let call = caller.of(Function::Calloc);
    raw::allocate_in(heap, total, MALLOC_ALIGN, call).cast()
}

/// Like aligned_alloc, in this heap.
/// cbindgen:postfix=SLIMGUARD_MALLOC SLIMGUARD_SIZE(3) SLIMGUARD_ALIGN(2)
#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub extern "C" fn slimguard_heap_aligned_alloc(
    heap: slimguard_heap,
    alignment: usize,
    size: usize,
) -> *mut c_void {
    allocator::with_caller!(aligned_alloc_in, (heap, alignment, size))
}

extern "C" fn aligned_alloc_in(
    heap: slimguard_heap,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    if !alignment.is_power_of_two() {
        return fail(libc::EINVAL);
    }
    let call = caller.of(Function::Aligned);
    raw::allocate_in(heap, size, alignment.max(MALLOC_ALIGN), call).cast()
}

/// Like realloc, except that for NULL it allocates in this heap. A block stays in its own heap.
///
/// # Safety
/// As for realloc.
/// cbindgen:postfix=SLIMGUARD_SIZE(3)
#[cfg_attr(native_asm, unsafe(naked))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slimguard_heap_realloc(
    heap: slimguard_heap,
    block: *mut c_void,
    size: usize,
) -> *mut c_void {
    allocator::with_caller!(realloc_in, (heap, block, size))
}

unsafe extern "C" fn realloc_in(
    heap: slimguard_heap,
    block: *mut c_void,
    size: usize,
    caller: Caller,
) -> *mut c_void {
    if block.is_null() {
        let call = caller.of(Function::Realloc);
        raw::allocate_in(heap, size, MALLOC_ALIGN, call).cast()
    } else if size == 0 && existing(heap).is_some() {
        // SAFETY: the program gives the block up.
        unsafe { malloc::free(block, caller) };
        core::ptr::null_mut()
    } else if existing(heap).is_some() {
        // SAFETY: the contract is the same.
        unsafe { malloc::realloc(block, size, caller) }
    } else {
        fail(libc::ENOMEM)
    }
}
