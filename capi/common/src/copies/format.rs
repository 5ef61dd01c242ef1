//! `sprintf` and its relatives, whose length is known only once the text has been made.
//!
//! Where a call could leave its block, the text is made once, by `vsnprintf` with the block's room as the
//! bound, and the length that it returns shows whether all of it fitted.

use core::ffi::{CStr, c_int};
use core::mem::transmute;

use super::call::{Call, refusal, room};
use super::list::List;
use super::reader::Reader;
use super::settings::{Level, level};
use crate::wrapped::list::NAMES;
use crate::wrapped::next::{is_wrapped, next, printer};

/// Which arguments a function has between its buffer and its format.
pub trait Form {
    /// The most bytes to write.
    const BOUNDED: bool;
    /// glibc's flag, and the size of the object as the compiler knew it.
    const FORTIFIED: bool;
    /// The arguments up to the format, with it.
    const NAMED: usize = 2 + Self::BOUNDED as usize + 2 * Self::FORTIFIED as usize;
}

pub struct Has<const BOUNDED: bool, const FORTIFIED: bool>;
pub type Unbounded = Has<false, false>;
pub type Bounded = Has<true, false>;
pub type FortifiedUnbounded = Has<false, true>;
pub type FortifiedBounded = Has<true, true>;

impl<const BOUNDED: bool, const FORTIFIED: bool> Form for Has<BOUNDED, FORTIFIED> {
    const BOUNDED: bool = BOUNDED;
    const FORTIFIED: bool = FORTIFIED;
}

/// The arguments of a call, in any form.
#[derive(Clone, Copy)]
pub(super) struct Print {
    to: *mut u8,
    bound: Option<usize>,
    fortify: Option<(c_int, usize)>,
    format: *const u8,
    list: List,
}

/// `vsprintf` and the other forms that take a `va_list`.
pub unsafe extern "C" fn with_list<const ID: usize, F: Form>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> c_int {
    let arguments = [first, second, third, fourth, fifth, sixth];
    // SAFETY: the list follows the format, and the arguments are the caller's.
    unsafe {
        let list = *(arguments[F::NAMED] as *const List);
        type Next = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;
        let forward = || next::<Next>(ID)(first, second, third, fourth, fifth, sixth);
        Print::new::<F>(&arguments, list).run(Call::here(ID)).unwrap_or_else(forward)
    }
}

impl Print {
    #[inline(always)]
    pub(super) fn new<F: Form>(arguments: &[usize], list: List) -> Self {
        let format = F::NAMED - 1;
        Self {
            to: arguments[0] as *mut u8,
            bound: F::BOUNDED.then(|| arguments[1]),
            fortify: F::FORTIFIED.then(|| (arguments[format - 2] as c_int, arguments[format - 1])),
            format: arguments[format] as *const u8,
            list,
        }
    }

    /// The call's result, or `None` if it is to be passed on as it was made.
    ///
    /// # Safety
    /// The arguments are those of a call of their form.
    #[inline(never)]
    pub(super) unsafe fn run(&self, call: Call) -> Option<c_int> {
        let (room, bound) = (room(self.to.cast()), self.bound.unwrap_or(usize::MAX));
        let object_size = self.fortify.map_or(usize::MAX, |(_, size)| size);
        // SAFETY: the arguments are the caller's, and no more than `room` bytes go to `to`.
        unsafe {
            if level() == Level::All {
                if call.source_length(self.format, usize::MAX).is_none() {
                    return Some(refusal(-1));
                }
                Reader { function: NAMES[call.id], caller: call.caller }
                    .printed(self.format, self.list);
            }
            if bound <= room {
                return None;
            }
            let print = || {
                // Another library's function has to see the call, so for its sake the text is only measured.
                let made =
                    (!is_wrapped(call.id)).then(|| self.in_place(room.min(object_size))).flatten();
                let result = made.unwrap_or_else(|| self.bounded(self.to, 0));
                match usize::try_from(result).map(|len| bound.min(len + 1)) {
                    Ok(written) if written > room => Err(written),
                    // libc ends the process for a fortified call that claims more than its object has.
                    Ok(written) => {
                        Ok(made.filter(|_| self.bound.unwrap_or(written) <= object_size))
                    }
                    Err(_) => Ok(Some(result)),
                }
            };
            call.fill(self.to, room, print).unwrap_or_else(|| Some(refusal(-1)))
        }
    }

    /// Makes as much of the text as fits in `size` bytes, and returns what `sprintf` would.
    ///
    /// Programs rely on `sprintf(s, "%s more", s)` although C forbids it, and `vsnprintf` would start by
    /// emptying `s`. So that is done by appending. `None` is for its rarer forms, which can't be.
    ///
    /// # Safety
    /// As for [`Self::run`], and the buffer has `size` bytes.
    unsafe fn in_place(&self, size: usize) -> Option<c_int> {
        // SAFETY: the format is a string, and the list has what it asks for.
        unsafe {
            let format = CStr::from_ptr(self.format.cast()).to_bytes();
            let keeps_buffer = self.bound.is_none() && self.fortify.is_none();
            if !(keeps_buffer && self.starts_with_itself(format)) && self.format != self.to {
                return Some(self.bounded(self.to, size));
            }
            let mut rest = *self;
            let counts = |at| conversion(&format[at..]).is_some_and(|(_, kind)| kind == b'n');
            let appends = format.starts_with(b"%s") && rest.list.next_word() == self.to.addr();
            if !appends || self.format == self.to || (0..format.len()).any(counts) {
                return None;
            }
            let kept = libc::strnlen(self.to.cast(), size);
            rest.format = self.format.add(2);
            let added = rest.bounded(self.to.add(kept), size - kept);
            Some(if added < 0 { added } else { added.saturating_add(kept as c_int) })
        }
    }

    /// Makes the text, cut to `size` bytes at `to`.
    ///
    /// # Safety
    /// As for [`Self::run`], and the buffer has `size` bytes.
    unsafe fn bounded(&self, to: *mut u8, size: usize) -> c_int {
        type Plain = unsafe extern "C" fn(*mut u8, usize, *const u8, *mut List) -> c_int;
        type Fortified =
            unsafe extern "C" fn(*mut u8, usize, c_int, usize, *const u8, *mut List) -> c_int;
        // POSIX has it fail for a greater size, and no text is longer.
        let (Self { format, mut list, .. }, size) = (*self, size.min(c_int::MAX as usize));
        let Some(print) = printer(self.fortify.is_some()) else { return refusal(-1) };
        // SAFETY: those are the types of the two.
        unsafe {
            match self.fortify {
                None => transmute::<usize, Plain>(print)(to, size, format, &mut list),
                Some((flag, _)) => {
                    transmute::<usize, Fortified>(print)(to, size, flag, size, format, &mut list)
                }
            }
        }
    }

    /// Whether the buffer is one of the strings that the text starts with.
    ///
    /// # Safety
    /// As for [`Self::run`], and `format` is its format.
    unsafe fn starts_with_itself(&self, mut format: &[u8]) -> bool {
        let mut list = self.list;
        while let Some((flags, b's')) = conversion(format) {
            let stars = flags.iter().filter(|&&flag| flag == b'*').count();
            // SAFETY: the list has what the format asks for.
            if (0..=stars).map(|_| unsafe { list.next_word() }).last() == Some(self.to.addr()) {
                return true;
            }
            format = format.get(flags.len() + 2..).unwrap_or_default();
        }
        false
    }
}

/// The conversion that a format starts with: all that lies between the `%` and its letter, and that letter.
fn conversion(format: &[u8]) -> Option<(&[u8], u8)> {
    let rest = format.strip_prefix(b"%")?;
    let len = rest.iter().position(|byte| !b"0123456789$-+ #'I.*hlLqjzt".contains(byte))?;
    Some((rest.get(..len)?, *rest.get(len)?))
}
