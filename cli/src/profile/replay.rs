//! Makes an exact profile from the events of a trace.

use std::collections::HashMap;
use std::io;

use super::reader::{Amount, Module, ONE_BLOCK, Profile, Stack};
use super::sorted::Sorter;
use crate::symbols::{Build, Frame};
use crate::trace::reader::Event;

/// 96 MiB of events.
const MOST_HELD: usize = 1 << 21;

/// In place of a stack's index, for an event that makes no block that counts.
const NO_BLOCK: u64 = u64::MAX;

/// Threads' events are not in order in a file, so they are gathered first.
pub struct Replay {
    /// Without amounts as yet. Its first stack is for events that have none.
    profile: Profile,
    module_numbers: HashMap<Module, u64>,
    stack_indices: HashMap<u32, u64>,
    events: Sorter,
    count: u64,
}

/// The state of the heap as the events go by.
#[derive(Default)]
struct Heap {
    /// The size and stack of the block at each address.
    blocks: HashMap<u64, (u64, usize)>,
    /// With each stack, the number of the peak that its `peak` is for. A stack that has not changed
    /// since a later peak had its `live` then.
    stacks: Vec<(Stack, u64)>,
    live_bytes: u128,
    peak_bytes: u128,
    peak_number: u64,
}

impl Replay {
    pub fn new(pid: u32, started: u64) -> Self {
        let stacks = vec![Stack::default()];
        Self {
            profile: Profile {
                pid: pid.into(),
                started,
                interval: 1,
                stacks,
                ..Profile::default()
            },
            module_numbers: HashMap::new(),
            stack_indices: HashMap::new(),
            events: Sorter::new(MOST_HELD),
            count: 0,
        }
    }

    pub fn add_stack(&mut self, id: u32, frames: Vec<Frame>) {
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
        self.stack_indices.insert(id, self.profile.stacks.len() as u64);
        self.profile.stacks.push(Stack { frames, ..Stack::default() });
    }

    /// A block that the event ends is gone whether or not the one that it makes `is_wanted`.
    pub fn add_event(&mut self, event: &Event, is_wanted: bool) -> io::Result<()> {
        let Event { time, address, old_address, size, .. } = *event;
        if address == 0 {
            return Ok(());
        }
        let stack = match is_wanted && !event.frees() {
            true => self.stack_indices.get(&event.stack).copied().unwrap_or(0),
            false => NO_BLOCK,
        };
        self.count += 1;
        self.events.push([time, self.count, address, old_address, size, stack])
    }

    pub fn finish(mut self) -> io::Result<Profile> {
        let stacks = self.profile.stacks.into_iter().map(|stack| (stack, 0)).collect();
        let mut heap = Heap { stacks, ..Heap::default() };
        self.events.for_each(|[time, _, address, old_address, size, stack]| {
            self.profile.time = self.profile.started.saturating_add(time);
            heap.free(old_address);
            // For an allocation too, since a trace has no events for the blocks of a heap's reset.
            heap.free(address);
            if stack != NO_BLOCK {
                heap.allocate(address, size, stack as usize);
            }
        })?;
        (0..heap.stacks.len()).for_each(|index| _ = heap.stack(index));
        let stacks = heap.stacks.into_iter().map(|(stack, _)| stack);
        let stacks = stacks.filter(|stack| stack.allocated != Amount::default()).collect();
        let modules = self.module_numbers.into_iter().map(|(m, number)| (number, m)).collect();
        Ok(Profile { stacks, modules, ..self.profile })
    }
}

impl Heap {
    fn stack(&mut self, index: usize) -> &mut Stack {
        let (stack, peak_number) = &mut self.stacks[index];
        if *peak_number != self.peak_number {
            (stack.peak, *peak_number) = (stack.live, self.peak_number);
        }
        stack
    }

    fn allocate(&mut self, address: u64, size: u64, index: usize) {
        self.blocks.insert(address, (size, index));
        let Stack { live, allocated, .. } = self.stack(index);
        for amount in [live, allocated] {
            amount.bytes = amount.bytes.saturating_add(size);
            amount.blocks += ONE_BLOCK;
        }
        self.live_bytes += u128::from(size);
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_number += 1;
        }
    }

    fn free(&mut self, address: u64) {
        if let Some((size, index)) = self.blocks.remove(&address) {
            let live = &mut self.stack(index).live;
            live.bytes = live.bytes.saturating_sub(size);
            live.blocks -= ONE_BLOCK;
            self.live_bytes -= u128::from(size);
        }
    }
}
