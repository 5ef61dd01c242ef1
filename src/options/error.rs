//! Why an option was refused.

use core::fmt;

use super::list::{Id, KEYS, Scope};
use crate::escaped::Escaped;

const EXCERPT: usize = 40;

/// An unknown key, a bad value, or a change that a live heap can't make.
///
/// It displays as one line that names the key and what is allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OptionError {
    problem: Problem,
    /// The start of the offending text.
    excerpt: [u8; EXCERPT],
    /// The length of all of it.
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Problem {
    UnknownKey,
    BadValue(Id),
    UnclosedQuote(Id),
    Fixed(Id),
    Locked(Id),
}

impl OptionError {
    pub(super) const fn new(problem: Problem, text: &[u8]) -> Self {
        let mut excerpt = [0; EXCERPT];
        let len = if text.len() < EXCERPT { text.len() } else { EXCERPT };
        excerpt.split_at_mut(len).0.copy_from_slice(text.split_at(len).0);
        Self { problem, excerpt, len: text.len() }
    }

    /// Whether the setting is valid, but can't be changed on this heap any more.
    pub const fn is_frozen(&self) -> bool {
        matches!(self.problem, Problem::Fixed(_) | Problem::Locked(_))
    }

    /// Fails the evaluation of a constant, where `Display` is not available.
    pub(crate) const fn stop_build(&self) -> ! {
        let (problem, key): (&[u8], &[u8]) = match self.problem {
            Problem::BadValue(id) | Problem::UnclosedQuote(id) => {
                (b"SLIMGUARD_DEFAULT_OPTIONS has a bad value for ", id.key().name.as_bytes())
            }
            _ => (b"SLIMGUARD_DEFAULT_OPTIONS has the unknown option ", self.excerpt()),
        };
        let mut buffer = [0; 128];
        let (message, _) = buffer.split_at_mut(problem.len() + key.len());
        let (head, tail) = message.split_at_mut(problem.len());
        head.copy_from_slice(problem);
        tail.copy_from_slice(key);
        match str::from_utf8(message) {
            Ok(message) => panic!("{}", message),
            Err(_) => panic!("SLIMGUARD_DEFAULT_OPTIONS has an unknown option"),
        }
    }

    const fn excerpt(&self) -> &[u8] {
        self.excerpt.split_at(if self.len < EXCERPT { self.len } else { EXCERPT }).0
    }
}

impl fmt::Display for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = Escaped(self.excerpt());
        let more = if self.len > EXCERPT { "..." } else { "" };
        match self.problem {
            Problem::UnknownKey => {
                write!(f, "unknown option \"{text}{more}\"; allowed:")?;
                let mut comma = "";
                KEYS.iter().try_for_each(|key| {
                    write!(f, "{} {}", core::mem::replace(&mut comma, ","), key.name)
                })
            }
            Problem::BadValue(id) => {
                let (name, kind) = (id.key().name, id.key().kind);
                write!(f, "bad value \"{text}{more}\" for {name}; allowed: {kind}")
            }
            Problem::UnclosedQuote(id) => {
                write!(f, "the value of {} lacks its closing quote", id.key().name)
            }
            Problem::Fixed(id) if id.key().scope == Scope::Process => {
                write!(f, "{} can only be set when the process starts", id.key().name)
            }
            Problem::Fixed(id) => {
                write!(f, "{} can only be set when a heap is created", id.key().name)
            }
            Problem::Locked(id) => write!(f, "{} can't change after lock=on", id.key().name),
        }
    }
}

impl fmt::Debug for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OptionError({self})")
    }
}

impl core::error::Error for OptionError {}
