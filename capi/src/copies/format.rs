//! `sprintf` and its relatives, whose length is known only once the text has been made.

use core::ffi::c_int;
use core::mem::MaybeUninit;

use super::table::Id;
use super::{Call, checks_reads, original, refusal, room};

/// A text that is shorter than this is made only once.
const DRAFT: usize = 512;

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct List {
    pub(super) general_offset: u32,
    pub(super) vector_offset: u32,
    pub(super) stack: *const u8,
    pub(super) registers: *const u8,
}

/// A `va_list`, as the ABI lays it out. Functions get a pointer to it, and a copy is a `va_copy`.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct List {
    pub(super) stack: *const u8,
    pub(super) general_end: *const u8,
    pub(super) vector_end: *const u8,
    pub(super) general_offset: i32,
    pub(super) vector_offset: i32,
}

/// Which arguments a function has between its buffer and its format.
pub(super) trait Form {
    /// The most bytes to write.
    const BOUNDED: bool;
    /// glibc's flag, and the size of the object as the compiler knew it.
    const FORTIFIED: bool;
    /// The arguments up to the format, with it.
    const NAMED: usize = 2 + Self::BOUNDED as usize + 2 * Self::FORTIFIED as usize;
}

pub(super) struct Has<const BOUNDED: bool, const FORTIFIED: bool>;
pub(super) type Unbounded = Has<false, false>;
pub(super) type Bounded = Has<true, false>;
pub(super) type FortifiedUnbounded = Has<false, true>;
pub(super) type FortifiedBounded = Has<true, true>;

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
pub(super) unsafe extern "C" fn with_list<const ID: usize, F: Form>(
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
        Print::new::<F>(&arguments, list).run(Call::here(ID))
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

    /// # Safety
    /// The arguments are those of a call of their form.
    #[inline(never)]
    pub(super) unsafe fn run(&self, call: Call) -> c_int {
        let (room, bound) = (room(self.to.cast()), self.bound.unwrap_or(usize::MAX));
        let object_size = self.fortify.map_or(usize::MAX, |(_, size)| size);
        // SAFETY: each buffer has room for what is written to it.
        unsafe {
            if checks_reads() && call.source_length(self.format, usize::MAX).is_none() {
                return refusal(-1);
            }
            if bound <= room {
                return self.by_libc();
            }
            // Bounding the call itself would break `sprintf(s, "%s more", s)`, which programs rely
            // on although C forbids it: `snprintf` starts by emptying the buffer.
            let mut draft = MaybeUninit::<[u8; DRAFT]>::uninit();
            let draft = draft.as_mut_ptr().cast();
            let Ok(len) = usize::try_from(self.redirected(draft, DRAFT).by_libc()) else {
                // It will fail again, after an unknown amount of text.
                return self.redirected(self.to, room.min(object_size)).by_libc();
            };
            let written = bound.min(len + 1);
            if written > room {
                call.report(self.to.cast(), written, true);
                return refusal(-1);
            }
            if self.bound.is_some() || written > DRAFT.min(object_size) {
                return self.by_libc();
            }
            self.to.copy_from_nonoverlapping(draft, written);
            len as c_int
        }
    }

    /// The same text, cut to `size` bytes at `to`.
    fn redirected(&self, to: *mut u8, size: usize) -> Self {
        Self { to, bound: Some(size), fortify: self.fortify.map(|(flag, _)| (flag, size)), ..*self }
    }

    /// # Safety
    /// As for [`Self::run`], and the buffer has room.
    unsafe fn by_libc(&self) -> c_int {
        type Three<A, B, C> = unsafe extern "C" fn(*mut u8, A, B, C, *const u8, *mut List) -> c_int;
        type Two<A, B> = unsafe extern "C" fn(*mut u8, A, B, *const u8, *mut List) -> c_int;
        type One<A> = unsafe extern "C" fn(*mut u8, A, *const u8, *mut List) -> c_int;
        type Plain = unsafe extern "C" fn(*mut u8, *const u8, *mut List) -> c_int;
        let Self { to, format, mut list, .. } = *self;
        // SAFETY: a libc that has one fortified form has them all.
        unsafe {
            match (self.bound, self.fortify) {
                (None, None) => original::<Plain>(Id::vsprintf as usize)(to, format, &mut list),
                (Some(bound), None) => {
                    original::<One<_>>(Id::vsnprintf as usize)(to, bound, format, &mut list)
                }
                (None, Some((flag, size))) => {
                    let print = original::<Two<_, _>>(Id::__vsprintf_chk as usize);
                    print(to, flag, size, format, &mut list)
                }
                (Some(bound), Some((flag, size))) => {
                    let print = original::<Three<_, _, _>>(Id::__vsnprintf_chk as usize);
                    print(to, bound, flag, size, format, &mut list)
                }
            }
        }
    }
}
