//! `fread`, `fgets` and `fwrite`.
//!
//! The length of an input is only an upper bound. Where it exceeds the block, the call is made for as much
//! as fits, and if that fills the block, for one byte more, which a correct program's stream doesn't have.
//!
//! A thread may be cancelled in these calls. Nothing here has a destructor, so libc can unwind it.

use core::ffi::c_int;
use core::ptr::null_mut;

use libc::FILE;

use super::call::{Call, refusal, room};
use super::io::is_doomed;
use crate::wrapped::next::next;

/// `fread`, which `read` is for a buffer, a size of items and their count.
///
/// # Safety
/// The arguments are those of `call`.
#[inline(always)]
unsafe fn read_items(
    call: Call,
    (to, size, count): (*mut u8, usize, usize),
    object_size: usize,
    read: impl Fn(*mut u8, usize, usize) -> usize,
) -> usize {
    let (bound, room) = (size.saturating_mul(count), room(to.cast()));
    if bound <= room {
        return read(to, size, count);
    }
    if is_doomed(call, to, bound, object_size) {
        return refusal(0);
    }
    // Counting bytes shows a last, partial item too, which is written all the same.
    let input = || match read(to, 1, room) {
        written if written == room && read(&mut 0, 1, 1) == 1 => Err(room + 1),
        written => Ok(written / size.max(1)),
    };
    // SAFETY: the block has that room.
    unsafe { call.fill(to, room, input) }.unwrap_or_else(|| refusal(0))
}

pub unsafe extern "C" fn fread<const ID: usize>(
    to: *mut u8,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Next = unsafe extern "C" fn(*mut u8, usize, usize, *mut FILE) -> usize;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read = move |to, size, count| next::<Next>(ID)(to, size, count, stream);
        read_items(Call::here(ID), (to, size, count), usize::MAX, read)
    }
}

pub unsafe extern "C" fn fread_fortified<const ID: usize>(
    to: *mut u8,
    object_size: usize,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Next = unsafe extern "C" fn(*mut u8, usize, usize, usize, *mut FILE) -> usize;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read = move |to, size, count| next::<Next>(ID)(to, object_size, size, count, stream);
        read_items(Call::here(ID), (to, size, count), object_size, read)
    }
}

/// `fgets`, which `read` is for a buffer and its length.
///
/// # Safety
/// The arguments are those of `call`.
#[inline(always)]
unsafe fn read_line(
    call: Call,
    to: *mut u8,
    bound: c_int,
    read: impl Fn(*mut u8, c_int) -> *mut u8,
) -> *mut u8 {
    let room = room(to.cast());
    if bound.max(0) as usize <= room {
        return read(to, bound);
    }
    // SAFETY: the block has `room` bytes.
    unsafe {
        let input = || {
            let mut line = null_mut();
            if room >= 2 {
                // A line may hold NULs, so only one that replaces this mark shows that the block is full.
                let last = to.add(room - 1);
                let before = last.replace(1);
                line = read(to, room as c_int);
                if *last != 0 {
                    *last = before;
                    return Ok(line);
                } else if *last.sub(1) == b'\n' {
                    return Ok(line);
                }
            }
            if read([0; 2].as_mut_ptr(), bound.min(2)).is_null() { Ok(line) } else { Err(room + 1) }
        };
        call.fill(to, room, input).unwrap_or_else(|| refusal(null_mut()))
    }
}

pub unsafe extern "C" fn fgets<const ID: usize>(
    to: *mut u8,
    bound: c_int,
    stream: *mut FILE,
) -> *mut u8 {
    type Next = unsafe extern "C" fn(*mut u8, c_int, *mut FILE) -> *mut u8;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        read_line(Call::here(ID), to, bound, move |to, len| next::<Next>(ID)(to, len, stream))
    }
}

pub unsafe extern "C" fn fgets_fortified<const ID: usize>(
    to: *mut u8,
    object_size: usize,
    bound: c_int,
    stream: *mut FILE,
) -> *mut u8 {
    type Next = unsafe extern "C" fn(*mut u8, usize, c_int, *mut FILE) -> *mut u8;
    // libc objects only to a line that really is too long. Unless its limit is the tighter one,
    // that line is ours to report.
    let limit = if object_size < room(to.cast()) { object_size } else { usize::MAX };
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read = move |to, len| next::<Next>(ID)(to, limit, len, stream);
        read_line(Call::here(ID), to, bound, read)
    }
}

pub unsafe extern "C" fn fwrite<const ID: usize>(
    from: *const u8,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Next = unsafe extern "C" fn(*const u8, usize, usize, *mut FILE) -> usize;
    if !Call::here(ID).may_output(from, size.saturating_mul(count)) {
        return refusal(0);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Next>(ID)(from, size, count, stream) }
}
