//! How far each of libc's functions reads.
//!
//! That is as far as the C standard lets it rely on: a search or a comparison of strings stops at its answer,
//! and `memcmp` has its whole length. Where a locale could make a call stop sooner, it is taken to.

use crate::character::{ANY, Character};
use crate::copies::list::List;
use crate::copies::reader::{Reader, at, room};
use crate::copies::registers::Registers;

/// A kind of function. The numbers are those of arguments, from zero.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    /// As `strlen`.
    String(usize),
    /// As `strnlen`.
    Prefix,
    /// As `strcoll`.
    Strings,
    /// As `strchr`.
    Search,
    /// As `memchr`.
    MemorySearch { is_bounded: bool },
    /// As `memrchr`.
    Range,
    /// As `memcmp`.
    Ranges,
    /// As `memmem`.
    RangesOfTwoLengths,
    /// As `strncmp`. One that `folds` ignores letter case.
    Comparison { is_bounded: bool, folds: bool },
    /// As `strstr`.
    Substring { folds: bool },
    /// As `strspn`.
    Span { is_of_members: bool },
    /// As `strtol`.
    Number { has_base: bool },
    /// As `printf`.
    Format(usize),
    /// As `vprintf`.
    FormatAndList(usize),
}

impl Reading {
    /// Reports the first fault of a call, if it has one.
    ///
    /// # Safety
    /// The arguments are those of a call of this kind.
    pub(super) unsafe fn check<C: Character>(
        self,
        call: Reader,
        registers: &Registers,
        stack: *const u8,
    ) {
        let arguments = &registers.general;
        let (text, count) = (|at: usize| arguments[at] as *const C, arguments[2]);
        let (first, second, bound) =
            (text(0), text(1), |is_bounded| if is_bounded { count } else { ANY });
        let wanted = arguments[1] as u32 & u32::MAX >> (32 - 8 * size_of::<C>());
        // SAFETY: nothing is read that the call would not read. A string is used once it has passed.
        let _passes = unsafe {
            let format = |at, list| {
                call.string(text(at), ANY) && !text(at).is_null() && {
                    call.printed(text(at), list);
                    true
                }
            };
            match self {
                Self::String(at) => call.string(text(at), ANY),
                Self::Prefix => call.string(first, arguments[1]),
                Self::Strings => call.string(first, ANY) && call.string(second, ANY),
                Self::Search => call.until(first, ANY, |code| code == 0 || code == wanted),
                Self::MemorySearch { is_bounded } => {
                    call.until(first, bound(is_bounded), |code| code == wanted)
                }
                Self::Range => call.range(first, count),
                Self::Ranges => call.range(first, count) && call.range(second, count),
                Self::RangesOfTwoLengths => {
                    call.range(first, arguments[1]) && call.range(text(2), arguments[3])
                }
                Self::Comparison { is_bounded, folds } => {
                    compare(call, [first, second], bound(is_bounded), folds)
                }
                Self::Substring { folds } => {
                    call.string(second, ANY) && find(call, first, second, folds)
                }
                Self::Span { is_of_members } => {
                    let is_member = |code| {
                        (0..)
                            .map(|index| at(second, index))
                            .take_while(|&it| it != 0)
                            .any(|it| it == code)
                    };
                    call.string(second, ANY)
                        && call
                            .until(first, ANY, |code| code == 0 || is_member(code) != is_of_members)
                }
                Self::Number { has_base } => {
                    call.until(first, ANY, ends_number(if has_base { count as u32 } else { 10 }))
                }
                Self::Format(at) => format(at, registers.list(at + 1, stack)),
                Self::FormatAndList(at) => format(at, *(arguments[at + 1] as *const List)),
            }
        };
    }
}

/// Whether two characters are equal in every locale.
fn are_same(a: u32, b: u32, folds: bool) -> bool {
    // In Turkish, `I` is not the capital of `i`.
    let is_letter = |code: u32| (0x61..=0x7a).contains(&code) && code != 0x69;
    a == b || folds && a ^ b == 0x20 && is_letter(a | b)
}

/// # Safety
/// The call compares these strings, for at most `limit` characters.
unsafe fn compare<C: Character>(
    call: Reader,
    texts: [*const C; 2],
    limit: usize,
    folds: bool,
) -> bool {
    let [shorter, other] =
        if room(texts[0]) <= room(texts[1]) { texts } else { [texts[1], texts[0]] };
    // SAFETY: the call reads the other string as far, and that has no less room.
    unsafe {
        let mut others = (0..).map(|index| at(other, index));
        call.until(shorter, limit, |code| {
            code == 0 || !others.next().is_some_and(|it| are_same(code, it, folds))
        })
    }
}

/// # Safety
/// The call looks for the string `part` in `text`.
unsafe fn find<C: Character>(call: Reader, text: *const C, part: *const C, folds: bool) -> bool {
    // SAFETY: `part` is a string, and `text` is read only where `until` has been.
    unsafe {
        let (len, mut end) = ((0..).take_while(|&index| at(part, index) != 0).count(), 0);
        let may_match = |a: u32, b: u32| a == b || folds && (a | b >= 0x80 || a | 0x20 == b | 0x20);
        let stops = |code| {
            end += 1;
            let matches = |start| {
                (0..len).rev().all(|index| may_match(at(text, start + index), at(part, index)))
            };
            code == 0 || usize::checked_sub(end, len).is_some_and(matches)
        };
        len == 0 || call.until(text, ANY, stops)
    }
}

/// Follows spaces, a sign and digits, which every function that parses a number reads past.
fn ends_number(base: u32) -> impl FnMut(u32) -> bool {
    let (mut base, mut has_begun) = (base, false);
    move |code| {
        let Some(next) = char::from_u32(code).filter(|_| base != 1 && base <= 36) else {
            return true;
        };
        let is_space = !has_begun && next.is_ascii_whitespace();
        let is_sign = !has_begun && matches!(next, '+' | '-');
        has_begun |= !is_space;
        if base == 0 && !is_space && !is_sign {
            base = if next == '0' { 8 } else { 10 };
        }
        !(is_space || is_sign || next.is_digit(base))
    }
}
