//! Reads `key=value` text. It is `const`, so that it also checks the build-time defaults.

use core::fmt;

use super::error::{OptionError, Problem};
use super::kind::{Kind, is_separator, position, same_word};
use super::list::{IDS, Id, NAMES, Options};

/// One `key`, `key=value` or `key="value"`.
struct Setting<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
    unclosed_quote: bool,
}

/// The text that is still to be read.
struct Pairs<'a>(&'a [u8]);

impl<'a> Pairs<'a> {
    const fn next(&mut self) -> Option<Setting<'a>> {
        while let [first, rest @ ..] = self.0
            && is_separator(*first)
        {
            self.0 = rest;
        }
        if self.0.is_empty() {
            return None;
        }
        let key = self.word(true);
        let mut setting = Setting { key, value: None, unclosed_quote: false };
        if let [b'=', rest @ ..] = self.0.trim_ascii_start() {
            self.0 = rest.trim_ascii_start();
            setting.value = Some(match self.0 {
                [b'"', quoted @ ..] => {
                    let mut len = 0;
                    while len < quoted.len() && quoted[len] != b'"' {
                        len += 1;
                    }
                    let (value, rest) = quoted.split_at(len);
                    setting.unclosed_quote = rest.is_empty();
                    self.0 = if let [_, rest @ ..] = rest { rest } else { rest };
                    value
                }
                _ => self.word(false),
            });
        }
        Some(setting)
    }

    const fn word(&mut self, is_key: bool) -> &'a [u8] {
        let mut len = 0;
        while len < self.0.len() && !is_separator(self.0[len]) && !(is_key && self.0[len] == b'=') {
            len += 1;
        }
        let (word, rest) = self.0.split_at(len);
        self.0 = rest;
        word
    }
}

impl Id {
    pub(crate) const fn find(name: &[u8]) -> Option<Self> {
        if let Some(index) = position(name, NAMES) { Some(IDS[index]) } else { None }
    }
}

/// Applies a text's settings, presets first, and pauses at each mistake.
pub(crate) struct Parser<'a> {
    presets: Pairs<'a>,
    others: Pairs<'a>,
}

impl<'a> Parser<'a> {
    pub(crate) const fn new(text: &'a [u8]) -> Self {
        Self { presets: Pairs(text), others: Pairs(text) }
    }

    /// Goes on to the next mistake, which changes nothing, or to the end.
    pub(crate) const fn run(&mut self, options: &mut Options) -> Result<(), OptionError> {
        while let Some(setting) = self.presets.next() {
            if same_word(setting.key, "preset") {
                if let Err(error) = options.apply(&setting) {
                    return Err(error);
                }
                options.apply_preset(options.preset);
            }
        }
        while let Some(setting) = self.others.next() {
            if !same_word(setting.key, "preset")
                && let Err(error) = options.apply(&setting)
            {
                return Err(error);
            }
        }
        Ok(())
    }
}

impl Options {
    /// These options, changed by text such as `preset=strict,entropy=10`.
    ///
    /// Settings are separated by commas, colons or spaces, and a value in double quotes may hold
    /// those. Letter case is ignored, `-` stands for `_`, and a switch alone means `on`. The preset
    /// applies first, wherever it stands.
    ///
    /// # Errors
    /// At an unknown key or a bad value.
    pub const fn parse(mut self, text: &str) -> Result<Self, OptionError> {
        match Parser::new(text.as_bytes()).run(&mut self) {
            Ok(()) => Ok(self),
            Err(error) => Err(error),
        }
    }

    /// The value of the option named `key`, in the form that [`parse`](Self::parse) takes. The exception is a path
    /// with a double quote or a control character, or one that is not UTF-8, which is shown with escapes.
    ///
    /// # Errors
    /// If there is no such option.
    pub fn get(&self, key: &str) -> Result<impl fmt::Display + '_, OptionError> {
        let unknown = OptionError::new(Problem::UnknownKey, key.as_bytes());
        Ok(self.value(Id::find(key.as_bytes()).ok_or(unknown)?))
    }

    const fn apply(&mut self, setting: &Setting<'_>) -> Result<(), OptionError> {
        let Some(id) = Id::find(setting.key) else {
            return Err(OptionError::new(Problem::UnknownKey, setting.key));
        };
        let (problem, text): (_, &[u8]) = match setting.value {
            Some(_) if setting.unclosed_quote => (Problem::UnclosedQuote(id), b""),
            Some(value) if self.set(id, value) => return Ok(()),
            Some(value) => (Problem::BadValue(id), value),
            None if matches!(id.key().kind, Kind::Switch) && self.set(id, b"on") => return Ok(()),
            None => (Problem::BadValue(id), b""),
        };
        Err(OptionError::new(problem, text))
    }
}
