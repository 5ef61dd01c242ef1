//! `read`, `write` and their relatives.
//!
//! The length of an input is only an upper bound, and a program may know that less will come. So
//! where the bound exceeds the block, the input goes to a spare buffer, and is copied if it fits.
//!
//! A thread may be cancelled in these calls. Nothing here has a destructor, so libc can unwind it.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use allocator::raw;

use super::call::{Call, refusal, room};
use crate::wrapped::next::next;

/// A spare buffer is a multiple of this, which suits `O_DIRECT` and holds any UDP datagram.
const SPARE_UNIT: usize = 64 << 10;

/// The two arguments after the length, whatever they mean.
type Rest = [usize; 2];
type Transfer = unsafe extern "C" fn(c_int, *mut u8, usize, usize, usize) -> isize;

/// Has `input` fill a spare buffer in place of the `bound` bytes at `to`, which the block lacks.
///
/// A thread that never returns from `input` leaves the buffer mapped.
///
/// # Safety
/// `input` writes no more bytes than it is told to.
#[cold]
unsafe fn through_spare(
    call: Call,
    to: *mut u8,
    bound: usize,
    input: impl FnOnce(*mut u8, usize) -> isize,
) -> isize {
    let (room, mut byte) = (room(to.cast()), 0);
    let len = bound.min(room.saturating_add(SPARE_UNIT) / SPARE_UNIT * SPARE_UNIT);
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the mapping is new and ours alone, and no more than `room` bytes are copied to `to`. The byte
    // after a block is its own canary or padding, or a guard, which only makes the kernel stop.
    unsafe {
        let spare = raw::keeping_errno(|| libc::mmap(null_mut(), len, access, flags, -1, 0));
        let (buffer, len) = match room {
            _ if spare != libc::MAP_FAILED => (spare.cast(), len),
            // One byte more than fits is enough to show an overflow.
            0 => (&raw mut byte, 1),
            _ => (to, room + 1),
        };
        let mut result = input(buffer, len);
        // With `MSG_TRUNC`, the result is the length of the whole datagram.
        let written = len.min(result.max(0) as usize);
        if written > room {
            call.report(to.cast(), if written < len { written } else { bound }, true);
            result = refusal(-1);
        } else if buffer != to {
            to.copy_from_nonoverlapping(buffer, written);
        }
        if spare != libc::MAP_FAILED {
            libc::munmap(spare, len);
        }
        result
    }
}

/// Whether a fortified call overstates its buffer. libc ends the process for that, whatever the
/// input, so where the block is too short as well, the report need not wait for any.
#[inline(always)]
pub(super) fn is_doomed(call: Call, to: *mut u8, bound: usize, object_size: usize) -> bool {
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
        let receive = move |to, len| next::<Transfer>(call.id)(file, to, len, fourth, fifth);
        if bound <= room(to.cast()) || discards(file, flags) {
            return receive(to, bound);
        }
        if is_doomed(call, to, bound, object_size) {
            return refusal(-1);
        }
        through_spare(call, to, bound, receive)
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
        pub unsafe extern "C" fn $name<const ID: usize>(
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

/// `write`, `pwrite`, `send` and `sendto`.
pub unsafe extern "C" fn write<const ID: usize>(
    file: c_int,
    from: *const u8,
    len: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> isize {
    type Output = unsafe extern "C" fn(c_int, *const u8, usize, usize, usize, usize) -> isize;
    if !Call::here(ID).may_output(from, len) {
        return refusal(-1);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { next::<Output>(ID)(file, from, len, fourth, fifth, sixth) }
}
