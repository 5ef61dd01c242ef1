//! `read`, `write` and their relatives.
//!
//! The length of an input is only an upper bound, and a program may know that less will come. So
//! where the bound exceeds the block, the input goes to a spare buffer, and is copied if it fits.
//!
//! A thread may be cancelled in these calls. Nothing here has a destructor, so libc can unwind it.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use libc::FILE;

use super::{Call, original, refusal, room};

/// A spare buffer is a multiple of this, which suits `O_DIRECT` and holds any UDP datagram.
const SPARE_UNIT: usize = 64 << 10;

/// The two arguments after the length, whatever they mean.
type Rest = [usize; 2];
type Transfer = unsafe extern "C" fn(c_int, *mut u8, usize, usize, usize) -> isize;

/// Has `input` fill a spare buffer in place of the `bound` bytes at `to`, which the block lacks.
/// `input` gives its result and the number of bytes that it wrote. `None` is a refusal.
///
/// A thread that never returns from `input` leaves the buffer mapped.
///
/// # Safety
/// `input` writes no more bytes than it is told to.
#[cold]
unsafe fn through_spare<R>(
    call: Call,
    to: *mut u8,
    bound: usize,
    input: impl FnOnce(*mut u8, usize) -> (R, usize),
) -> Option<R> {
    let room = room(to.cast());
    let len = bound.min(room.saturating_add(SPARE_UNIT) / SPARE_UNIT * SPARE_UNIT);
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new and ours alone, and no more than `room` bytes go to `to`.
    unsafe {
        let spare = libc::mmap(null_mut(), len, access, flags, -1, 0);
        if spare == libc::MAP_FAILED {
            // An overflow then goes unreported, but still doesn't happen.
            return Some(input(to, room.min(bound)).0);
        }
        let (result, written) = input(spare.cast(), len);
        if written <= room {
            to.copy_from_nonoverlapping(spare.cast(), written);
        } else {
            call.report(to.cast(), if written < len { written } else { bound }, true);
        }
        libc::munmap(spare, len);
        (written <= room).then_some(result)
    }
}

/// Whether a fortified call overstates its buffer. libc ends the process for that, whatever the
/// input, so where the block is too short as well, the report need not wait for any.
#[inline(always)]
fn is_doomed(call: Call, to: *mut u8, bound: usize, object_size: usize) -> bool {
    bound > object_size && !call.may_write(to, bound)
}

/// A system call that fills a buffer. `flags` are those of `recv`.
///
/// # Safety
/// The arguments are those of `call`.
#[inline(always)]
unsafe fn receive(
    call: Call,
    (file, to, bound, [fourth, fifth]): (c_int, *mut u8, usize, Rest),
    object_size: usize,
    flags: c_int,
) -> isize {
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let receive = move |to, len| original::<Transfer>(call.id)(file, to, len, fourth, fifth);
        if bound <= room(to.cast()) || discards(file, flags) {
            return receive(to, bound);
        }
        if is_doomed(call, to, bound, object_size) {
            return refusal(-1);
        }
        let input = move |spare, len: usize| {
            let result = receive(spare, len);
            // With `MSG_TRUNC`, the result is the length of the whole datagram.
            (result, len.min(result.max(0) as usize))
        };
        through_spare(call, to, bound, input).unwrap_or_else(|| refusal(-1))
    }
}

/// Whether `recv` will throw its input away, as TCP does for `MSG_TRUNC`.
fn discards(socket: c_int, flags: c_int) -> bool {
    let option = |name| {
        let (mut value, mut len): (c_int, _) = (-1, size_of::<c_int>() as libc::socklen_t);
        let place: *mut c_void = (&raw mut value).cast();
        // SAFETY: `len` is the size of `value`.
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, place, &mut len) };
        value
    };
    flags & libc::MSG_TRUNC != 0
        && option(libc::SO_TYPE) == libc::SOCK_STREAM
        && matches!(option(libc::SO_PROTOCOL), libc::IPPROTO_TCP | libc::IPPROTO_MPTCP)
}

/// Defines a function whose arguments are a file, a buffer, its length and up to two more.
macro_rules! receiver {
    ($name:ident($fourth:ident, $fifth:ident), object_size: $size:expr, flags: $flags:expr) => {
        pub(super) unsafe extern "C" fn $name<const ID: usize>(
            file: c_int,
            to: *mut u8,
            bound: usize,
            $fourth: usize,
            $fifth: usize,
        ) -> isize {
            let (size, flags) = ($size, $flags);
            // SAFETY: the arguments are the caller's.
            unsafe { receive(Call::here(ID), (file, to, bound, [$fourth, $fifth]), size, flags) }
        }
    };
}

receiver!(read(offset, unused), object_size: usize::MAX, flags: 0);
receiver!(read_fortified(size, unused), object_size: size, flags: 0);
receiver!(pread_fortified(offset, size), object_size: size, flags: 0);
receiver!(recv(flags, unused), object_size: usize::MAX, flags: flags as c_int);
receiver!(recv_fortified(size, flags), object_size: size, flags: flags as c_int);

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
    let bound = size.saturating_mul(count);
    if bound <= room(to.cast()) {
        return read(to, size, count);
    }
    if is_doomed(call, to, bound, object_size) {
        return refusal(0);
    }
    // Counting bytes shows a last, partial item too, which is written all the same.
    let input = move |spare, len| {
        let written = read(spare, 1, len);
        (written.checked_div(size).unwrap_or(0), written)
    };
    // SAFETY: `input` keeps to its length.
    unsafe { through_spare(call, to, bound, input) }.unwrap_or_else(|| refusal(0))
}

pub(super) unsafe extern "C" fn fread<const ID: usize>(
    to: *mut u8,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Original = unsafe extern "C" fn(*mut u8, usize, usize, *mut FILE) -> usize;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read = move |to, size, count| original::<Original>(ID)(to, size, count, stream);
        read_items(Call::here(ID), (to, size, count), usize::MAX, read)
    }
}

pub(super) unsafe extern "C" fn fread_fortified<const ID: usize>(
    to: *mut u8,
    object_size: usize,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Original = unsafe extern "C" fn(*mut u8, usize, usize, usize, *mut FILE) -> usize;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read =
            move |to, size, count| original::<Original>(ID)(to, object_size, size, count, stream);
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
    if bound.max(0) as usize <= room(to.cast()) {
        return read(to, bound);
    }
    // A line may hold NULs, so its end is the last NUL in a buffer that had none.
    let input = move |spare: *mut u8, len: usize| {
        // SAFETY: the buffer has `len` bytes.
        unsafe { spare.write_bytes(0xff, len) };
        if read(spare, len as c_int).is_null() {
            return (null_mut(), 0);
        }
        // SAFETY: as above.
        let line = unsafe { core::slice::from_raw_parts(spare, len) };
        (to, line.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1))
    };
    // SAFETY: `input` keeps to its length.
    unsafe { through_spare(call, to, bound as usize, input) }.unwrap_or_else(|| refusal(null_mut()))
}

pub(super) unsafe extern "C" fn fgets<const ID: usize>(
    to: *mut u8,
    bound: c_int,
    stream: *mut FILE,
) -> *mut u8 {
    type Original = unsafe extern "C" fn(*mut u8, c_int, *mut FILE) -> *mut u8;
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        read_line(Call::here(ID), to, bound, move |to, len| {
            original::<Original>(ID)(to, len, stream)
        })
    }
}

pub(super) unsafe extern "C" fn fgets_fortified<const ID: usize>(
    to: *mut u8,
    object_size: usize,
    bound: c_int,
    stream: *mut FILE,
) -> *mut u8 {
    type Original = unsafe extern "C" fn(*mut u8, usize, c_int, *mut FILE) -> *mut u8;
    // libc objects only to a line that really is too long. Unless its limit is the tighter one,
    // that line is ours to report.
    let limit = if object_size < room(to.cast()) { object_size } else { usize::MAX };
    // SAFETY: the arguments are the caller's, or name a buffer of that length.
    unsafe {
        let read = move |to, len| original::<Original>(ID)(to, limit, len, stream);
        read_line(Call::here(ID), to, bound, read)
    }
}

/// `write` and `send`.
pub(super) unsafe extern "C" fn write<const ID: usize>(
    file: c_int,
    from: *mut u8,
    len: usize,
    flags: usize,
) -> isize {
    if !Call::here(ID).may_read(from, len) {
        return refusal(-1);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { original::<Transfer>(ID)(file, from, len, flags, 0) }
}

pub(super) unsafe extern "C" fn fwrite<const ID: usize>(
    from: *const u8,
    size: usize,
    count: usize,
    stream: *mut FILE,
) -> usize {
    type Original = unsafe extern "C" fn(*const u8, usize, usize, *mut FILE) -> usize;
    if !Call::here(ID).may_read(from, size.saturating_mul(count)) {
        return refusal(0);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { original::<Original>(ID)(from, size, count, stream) }
}
