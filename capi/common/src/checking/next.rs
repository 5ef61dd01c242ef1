//! The functions that the calls are passed on to. Each is looked up at its first call.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use allocator::raw;

use super::list::{FUNCTIONS, Id};

static NEXT: [AtomicUsize; Id::End as usize] = [const { AtomicUsize::new(0) }; Id::End as usize];

pub(super) fn next(id: usize) -> usize {
    match NEXT[id].load(Relaxed) {
        0 => fallback(id).unwrap_or_else(|| look_up(id)),
        known => known,
    }
}

#[cold]
fn look_up(id: usize) -> usize {
    let (name, _) = FUNCTIONS[id];
    let found = raw::keeping_errno(|| raw::next_definition(name)).unwrap_or_else(|| {
        raw::log(format_args!("libc has no {name}"));
        // SAFETY: it has no preconditions.
        unsafe { libc::abort() }
    });
    NEXT[id].store(found, Relaxed);
    found
}

pub(super) fn replace_fallbacks() {
    (0..NEXT.len()).filter(|&id| fallback(id).is_some()).for_each(|id| _ = look_up(id));
}

/// What serves the calls that a lookup itself makes, and those that an IFUNC resolver is likely to make before
/// this library is relocated. The reads are volatile so that the compiler doesn't make the loops into calls.
fn fallback(id: usize) -> Option<usize> {
    unsafe extern "C" fn length(text: *const u8) -> usize {
        // SAFETY: it is a string.
        (0..).take_while(|&at| unsafe { text.add(at).read_volatile() } != 0).count()
    }
    unsafe extern "C" fn compare<const ARE_STRINGS: bool>(
        a: *const u8,
        b: *const u8,
        len: usize,
    ) -> c_int {
        // SAFETY: both are readable up to where this stops.
        let mut pairs =
            (0..len).map(|at| [a, b].map(|it| c_int::from(unsafe { it.add(at).read_volatile() })));
        pairs.find(|&[a, b]| a != b || ARE_STRINGS && a == 0).map_or(0, |[a, b]| a - b)
    }
    unsafe extern "C" fn compare_strings(a: *const u8, b: *const u8) -> c_int {
        // SAFETY: they are strings.
        unsafe { compare::<true>(a, b, usize::MAX) }
    }
    let function = match id {
        _ if id == Id::strlen as usize => length as *const (),
        _ if id == Id::memcmp as usize || id == Id::bcmp as usize => compare::<false> as _,
        _ if id == Id::strncmp as usize => compare::<true> as _,
        _ if id == Id::strcmp as usize => compare_strings as _,
        _ => return None,
    };
    Some(function.addr())
}
