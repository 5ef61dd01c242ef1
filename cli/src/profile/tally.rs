//! Makes a profile from blocks as they come and go.

use std::collections::HashMap;

use super::reader::{Amount, Module, Profile, Stack};
use crate::symbols::{Build, Frame};

#[derive(Default)]
pub struct Tally {
    /// Its modules and its peaks are filled in at the end.
    pub profile: Profile,
    module_numbers: HashMap<Module, u64>,
    /// What the block at each address stands for, and its stack.
    blocks: HashMap<u64, (Amount, usize)>,
    /// For each stack, the number of the peak that its `peak` is for. A stack that has not changed
    /// since a later peak had its `live` then.
    peak_numbers: Vec<u64>,
    live_bytes: u128,
    peak_bytes: u128,
    peak_number: u64,
}

impl Tally {
    pub fn new(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

    /// Returns the stack's index.
    pub fn add_stack(&mut self, frames: Vec<Frame>) -> usize {
        let number = |Frame { module, offset, build, .. }| {
            let Some(path) = module else { return (0, offset) };
            let (build_id, seen) = match build {
                Build::Id(id) => (Some(id), None),
                Build::LoadedBy(time) => (None, Some(time.as_millis() as u64)),
                Build::Unknown => (None, None),
            };
            let next = self.module_numbers.len() as u64 + 1;
            (*self.module_numbers.entry(Module { path, build_id, seen }).or_insert(next), offset)
        };
        let frames = frames.into_iter().map(number).collect();
        self.profile.stacks.push(Stack { frames, ..Stack::default() });
        self.peak_numbers.push(0);
        self.peak_numbers.len() - 1
    }

    fn stack(&mut self, index: usize) -> &mut Stack {
        let (stack, peak_number) = (&mut self.profile.stacks[index], &mut self.peak_numbers[index]);
        if *peak_number != self.peak_number {
            (stack.peak, *peak_number) = (stack.live, self.peak_number);
        }
        stack
    }

    /// The end of an earlier block at that address may have gone unrecorded.
    pub fn allocate(&mut self, address: u64, amount: Amount, stack: usize) {
        self.free(address);
        self.blocks.insert(address, (amount, stack));
        let Stack { live, allocated, .. } = self.stack(stack);
        live.add(amount);
        allocated.add(amount);
        self.live_bytes += u128::from(amount.bytes);
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_number += 1;
        }
    }

    pub fn free(&mut self, address: u64) {
        if let Some((amount, index)) = self.blocks.remove(&address) {
            let live = &mut self.stack(index).live;
            live.bytes = live.bytes.saturating_sub(amount.bytes);
            live.blocks = live.blocks.saturating_sub(amount.blocks);
            self.live_bytes -= u128::from(amount.bytes);
        }
    }

    pub fn finish(mut self) -> Profile {
        (0..self.peak_numbers.len()).for_each(|index| _ = self.stack(index));
        self.profile.stacks.retain(|stack| stack.allocated != Amount::default());
        let modules = self.module_numbers.into_iter().map(|(m, number)| (number, m)).collect();
        Profile { modules, ..self.profile }
    }
}
