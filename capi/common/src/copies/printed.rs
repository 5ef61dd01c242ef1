//! The strings that a format of the `printf` family prints.

use libc::wchar_t;

use super::list::List;
use super::reader::{Reader, at};
use crate::character::{ANY, Character};

/// Strings among later arguments are not checked.
const MOST_ARGUMENTS: usize = 64;

/// How an argument is passed.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Word,
    Double,
    LongDouble,
}

/// What a format asks for at one `%`. Arguments count from zero.
#[derive(Default)]
struct Conversion {
    width_from: Option<usize>,
    precision_from: Option<usize>,
    precision: Option<usize>,
    value: Option<(usize, Type)>,
    /// If the value is a string, whether it is a wide one.
    string: Option<bool>,
}

/// Gives the conversions of a format, up to the first that libc doesn't define, whose arguments can't be known.
#[derive(Clone)]
struct Format<C> {
    rest: *const C,
    next_argument: usize,
}

impl<C: Character> Format<C> {
    /// Takes the next character if it is wanted, and not the NUL. All that is not ASCII looks alike.
    fn take(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        // SAFETY: `Reader::printed` is given a string, and `rest` never passes its end.
        let next = unsafe { at(self.rest, 0) }.min(0x80) as u8;
        (next != 0 && is_wanted(next)).then(|| self.rest = self.rest.wrapping_add(1)).map(|()| next)
    }

    fn take_one_of(&mut self, wanted: &[u8]) -> Option<u8> {
        self.take(|next| wanted.contains(&next))
    }

    fn number(&mut self) -> usize {
        let digits = core::iter::from_fn(|| self.take(|next| next.is_ascii_digit()));
        digits.fold(0, |sum: usize, digit| {
            sum.saturating_mul(10).saturating_add((digit - b'0').into())
        })
    }

    /// Takes `N$`, which names an argument.
    fn position(&mut self) -> Option<usize> {
        let mut ahead = self.clone();
        let position = ahead.number().checked_sub(1)?;
        ahead.take_one_of(b"$").map(|_| *self = ahead).map(|()| position)
    }

    fn argument(&mut self, position: Option<usize>) -> usize {
        position.unwrap_or_else(|| {
            self.next_argument += 1;
            self.next_argument - 1
        })
    }

    /// Takes a `*`, and gives the argument that it stands for.
    fn star(&mut self) -> Option<usize> {
        self.take_one_of(b"*")?;
        let position = self.position();
        Some(self.argument(position))
    }
}

impl<C: Character> Iterator for Format<C> {
    type Item = Conversion;

    fn next(&mut self) -> Option<Conversion> {
        while self.take(|_| true)? != b'%' {}
        let position = self.position();
        while self.take_one_of(b"-+ #0'I").is_some() {}
        let mut conversion = Conversion { width_from: self.star(), ..Conversion::default() };
        self.number();
        if self.take_one_of(b".").is_some() {
            (conversion.precision_from, conversion.precision) = (self.star(), Some(self.number()));
        }
        let length = [self.take_one_of(b"hlLqjzZt"), self.take_one_of(b"hl")];
        let letter = self.take(|_| true)?;
        conversion.string = match (letter, length) {
            (b's', [None, _]) => Some(false),
            (b's', [Some(b'l'), None]) | (b'S', _) => Some(true),
            _ => None,
        };
        let is_long = matches!(length, [Some(b'L' | b'q'), _] | [_, Some(b'l')]);
        let kind = match letter {
            b'%' | b'm' => return Some(conversion),
            _ if b"diouxXbBcCsSpn".contains(&letter) => Type::Word,
            _ if b"aAeEfFgG".contains(&letter) => {
                if is_long {
                    Type::LongDouble
                } else {
                    Type::Double
                }
            }
            _ => return None,
        };
        conversion.value = Some((self.argument(position), kind));
        Some(conversion)
    }
}

impl Reader {
    /// Checks the strings that `format` takes from `list`.
    ///
    /// # Safety
    /// The format is a string, and the list has what it asks for.
    #[inline(never)]
    pub(crate) unsafe fn printed<C: Character>(self, format: *const C, mut list: List) {
        let format = Format { rest: format, next_argument: 0 };
        // An argument can be found only once the types of all before it are known.
        let mut types = [None; MOST_ARGUMENTS];
        for Conversion { width_from, precision_from, value, .. } in format.clone() {
            let stars =
                [width_from, precision_from].into_iter().flatten().map(|at| (at, Type::Word));
            stars
                .chain(value)
                .for_each(|(at, kind)| _ = types.get_mut(at).map(|it| *it = Some(kind)));
        }
        let mut words = [None; MOST_ARGUMENTS];
        for (kind, word) in types.into_iter().map_while(|kind| kind).zip(&mut words) {
            match kind {
                // SAFETY: the list has it.
                Type::Word => *word = Some(unsafe { list.next_word() }),
                _ => list.skip_float(kind == Type::LongDouble),
            }
        }
        let word = |at: usize| *words.get(at)?;
        let check = |conversion: Conversion| {
            let (is_wide, text) = (conversion.string?, word(conversion.value?.0)?);
            let limit = match conversion.precision_from {
                // A negative precision is none.
                Some(at) => usize::try_from(word(at)? as i32).unwrap_or(ANY),
                None => conversion.precision.unwrap_or(ANY),
            };
            // A precision counts what is written. If the string is converted, only ASCII is sure to give one for one.
            let is_converted = limit != ANY && is_wide != (size_of::<C>() > 1);
            let stops = |code| code == 0 || is_converted && code >= 0x80;
            // SAFETY: the call is about to read the string.
            Some(unsafe {
                if is_wide {
                    self.until(text as *const wchar_t, limit, stops)
                } else {
                    self.until(text as *const u8, limit, stops)
                }
            })
        };
        format.for_each(|conversion| _ = check(conversion));
    }
}
