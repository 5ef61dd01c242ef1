//! The blocks that were not isolated, because a budget ran low.

use std::collections::BTreeSet;

use crate::text;

#[derive(Default)]
pub struct Unguarded {
    /// As the processes counted them at exit.
    counted: u64,
    /// The processes that have had such a block, and have not given their count.
    uncounted: BTreeSet<i32>,
    /// In the library's words.
    causes: BTreeSet<String>,
}

impl Unguarded {
    /// Takes a message, if it is about this.
    pub fn take(&mut self, lines: &[String]) -> Option<()> {
        let (heading, rest) = lines.first()?.strip_prefix("slimguard: ")?.split_once(" (pid ")?;
        let (pid, detail) = rest.split_once("): ")?;
        match heading {
            "only a sample of new blocks is isolated" => {
                self.uncounted.insert(pid.parse().ok()?);
                self.causes.insert(text::printable(detail));
            }
            "unguarded" => {
                self.uncounted.remove(&pid.parse().ok()?);
                self.counted = self.counted.saturating_add(detail.split(' ').next()?.parse().ok()?);
            }
            _ => return None,
        }
        Some(())
    }

    /// The least that there were.
    pub fn blocks(&self) -> u64 {
        self.counted.saturating_add(self.uncounted.len() as u64)
    }

    pub fn warning(&self) -> Option<String> {
        let least = if self.uncounted.is_empty() { "" } else { "at least " };
        let (blocks, causes) =
            (text::count(self.blocks(), "block"), Vec::from_iter(self.causes.iter().cloned()));
        (self.blocks() != 0)
            .then(|| format!("{least}{blocks} went unguarded: {}", causes.join("; ")))
    }
}
