//! A profile's stacks with their symbols, less those of a base.

use std::collections::{BTreeMap, HashMap};
use std::ops::AddAssign;
use std::time::Duration;

use super::View;
use super::reader::{self, Module, ONE_BLOCK, Profile};
use crate::sites::Wrappers;
use crate::symbols::{Build, Frame, Place, Symbols};

/// Bytes and thousandths of blocks, which are negative where a base had more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    pub bytes: i128,
    thousandths: i128,
}

impl Amount {
    pub fn blocks(self) -> i128 {
        let one = i128::from(ONE_BLOCK);
        (self.thousandths + self.thousandths.signum() * one / 2) / one
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        self.bytes += more.bytes;
        self.thousandths += more.thousandths;
    }
}

/// A call instruction.
pub struct Location {
    pub module: Option<Module>,
    pub offset: u64,
    /// Innermost first; inlining gives several.
    pub places: Vec<Place>,
}

/// Stacks that run through the same source lines are one, so profiles of two builds compare.
#[derive(Default)]
pub struct Stacks {
    pub locations: Vec<Location>,
    /// From indices into `locations`, innermost first, to an amount for each view.
    amounts: BTreeMap<Vec<usize>, [Amount; 3]>,
    by_source: HashMap<Vec<Place>, usize>,
    pub wrappers: Wrappers,
}

impl Stacks {
    pub fn new(
        profile: &Profile,
        base: Option<&Profile>,
        caller: Option<&str>,
        mut symbols: Symbols,
    ) -> Self {
        let mut stacks = Self::default();
        stacks.add(profile, 1, &mut symbols);
        base.inspect(|base| stacks.add(base, -1, &mut symbols));
        if let Some(text) = caller {
            let has_text = |location: &Location| {
                location.places.iter().flat_map(Place::names).any(|name| name.contains(text))
            };
            let matches: Vec<bool> = stacks.locations.iter().map(has_text).collect();
            stacks.amounts.retain(|stack, _| stack.iter().any(|&location| matches[location]));
        }
        stacks
    }

    fn add(&mut self, profile: &Profile, sign: i128, symbols: &mut Symbols) {
        let mut known = HashMap::new();
        for reader::Stack { live, peak, allocated, frames } in &profile.stacks {
            let locate = |&(module, offset): &(u64, u64)| {
                *known
                    .entry((module, offset))
                    .or_insert_with(|| self.locate(profile.modules.get(&module), offset, symbols))
            };
            let stack = frames.iter().map(locate).collect();
            let sums = self.amounts.entry(stack).or_default();
            for (sum, amount) in sums.iter_mut().zip([live, peak, allocated]) {
                let [bytes, thousandths] =
                    [amount.bytes, amount.blocks].map(|count| sign * i128::from(count));
                *sum += Amount { bytes, thousandths };
            }
        }
    }

    fn locate(&mut self, module: Option<&Module>, offset: u64, symbols: &mut Symbols) -> usize {
        let build = match module {
            Some(Module { build_id: Some(id), .. }) => Build::Id(id.clone()),
            Some(Module { seen: Some(time), .. }) => Build::LoadedBy(Duration::from_millis(*time)),
            _ => Build::Unknown,
        };
        let frame = Frame { module: module.map(|m| m.path.clone()), offset, symbol: None, build };
        let places = symbols.resolve(&frame);
        let source = |place: &Place| match place.line {
            Some(_) => Place { module: None, offset: 0, ..place.clone() },
            None => place.clone(),
        };
        *self.by_source.entry(places.iter().map(source).collect()).or_insert_with(|| {
            self.locations.push(Location { module: module.cloned(), offset, places });
            self.locations.len() - 1
        })
    }

    /// Each stack, and a function that gives its amount in any view.
    pub fn iter(&self) -> impl Iterator<Item = (&[usize], impl Fn(View) -> Amount)> {
        self.amounts.iter().map(|(stack, amounts)| (&stack[..], |view| amounts[view as usize]))
    }

    /// The places of a stack, innermost first.
    pub fn places(&self, stack: &[usize]) -> impl Iterator<Item = &Place> {
        stack.iter().flat_map(|&location| &self.locations[location].places)
    }

    /// How many of a stack's places come before its call site, and that site.
    pub fn site(&self, stack: &[usize]) -> (usize, Place) {
        let wrappers =
            self.places(stack).enumerate().filter(|(_, place)| self.wrappers.include(place));
        let last = wrappers.last().map(|(at, _)| at);
        let mut outside = self.places(stack).enumerate().skip(last.map_or(0, |at| at + 1));
        let depth =
            outside.find(|(_, place)| !place.in_runtime()).map(|(at, _)| at).or(last).unwrap_or(0);
        (depth, Place::site(self.places(stack).nth(depth).map_or(&[], std::slice::from_ref)))
    }
}

/// A function's name, or as much as is known in its place.
pub fn function_name(place: &Place) -> String {
    match (&place.function, &place.module) {
        (Some(function), _) if !function.is_empty() => function.clone(),
        (_, Some(module)) => format!("{}+{:#x}", file_name(module), place.offset),
        (_, None) => format!("{:#x}", place.offset),
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
