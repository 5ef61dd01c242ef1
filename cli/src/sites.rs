//! Which frame of a stack to blame.

use std::collections::HashMap;
use std::hash::Hash;

use wildmatch::WildMatch;

use crate::symbols::Place;

/// The functions that the user has named as wrappers of the allocator.
#[derive(Default)]
pub struct Wrappers(Vec<WildMatch>);

impl Wrappers {
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect())
    }

    pub fn include(&self, place: &Place) -> bool {
        let Some(function) = place.function.as_deref() else { return false };
        // A C++ name comes with parameters and perhaps a return type, and a clone with a suffix.
        let plain = function.replace("(anonymous namespace)::", "");
        let name = plain.split(['(', '<', '[', '.']).next().and_then(|s| s.rsplit(' ').next());
        self.0.iter().any(|pattern| [function].into_iter().chain(name).any(|n| pattern.matches(n)))
    }

    /// The stack from its site outwards, which is from the first frame outside the wrappers and
    /// the run-times. Calls on one line count as the same.
    pub fn outside(&self, stack: &[Place]) -> Vec<Place> {
        let after = stack.iter().rposition(|place| self.include(place)).map_or(0, |at| at + 1);
        let rest = &stack[after.min(stack.len().saturating_sub(1))..];
        let site = Place::site(rest);
        rest.chunks(1).map(Place::site).skip_while(|place| *place != site).collect()
    }

    pub fn site(&self, stack: &[Place]) -> Place {
        self.outside(stack).into_iter().next().unwrap_or_default()
    }
}

/// What makes two sites the same. A line of source can be in several programs, and in several functions.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Line {
    Source(String, u32),
    Code(Option<String>, u64),
}

impl Line {
    pub fn of(site: &Place) -> Self {
        match (&site.file, site.line) {
            (Some(file), Some(line)) => Self::Source(file.clone(), line),
            _ => Self::Code(site.module.clone(), site.offset),
        }
    }
}

/// Has each item absorb the later ones that have its key.
pub fn merge<T, K: Eq + Hash>(
    items: &mut Vec<T>,
    key: impl Fn(&T) -> K,
    absorb: impl Fn(&mut T, T),
) {
    let mut places = HashMap::new();
    for item in std::mem::take(items) {
        let at = *places.entry(key(&item)).or_insert(items.len());
        match items.get_mut(at) {
            Some(first) => absorb(first, item),
            None => items.push(item),
        }
    }
}
