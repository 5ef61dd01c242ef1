//! Adds profiles up.

use std::collections::HashMap;

use super::reader::{Amount, Module, Profile, Stack};

impl Amount {
    pub fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }
}

impl Profile {
    /// The sum of the profiles, under the name of the first. Its memory grows only with the distinct stacks.
    pub fn merge(profiles: impl IntoIterator<Item = Self>) -> Self {
        let mut profiles = profiles.into_iter().peekable();
        let Some(first) = profiles.next() else { return Self::default() };
        if profiles.peek().is_none() {
            return first;
        }
        let mut sum = Self {
            pid: first.pid,
            started: first.started,
            program: first.program.clone(),
            ..Self::default()
        };
        let (mut numbers, mut indices, mut count) = (HashMap::new(), HashMap::new(), 0u64);
        for profile in [first].into_iter().chain(profiles) {
            count = count.saturating_add(profile.others).saturating_add(1);
            (sum.time, sum.interval) =
                (sum.time.max(profile.time), sum.interval.max(profile.interval));
            sum.lost = sum.lost.saturating_add(profile.lost);
            let renumber = |(old, module): (u64, Module)| {
                // A build id tells the build, whenever it was loaded.
                let key = Module {
                    seen: module.seen.filter(|_| module.build_id.is_none()),
                    ..module.clone()
                };
                let next = numbers.len() as u64 + 1;
                let new = *numbers.entry(key).or_insert(next);
                sum.modules.entry(new).or_insert(module);
                (old, new)
            };
            let new: HashMap<_, _> = profile.modules.into_iter().map(renumber).collect();
            for Stack { live, peak, allocated, frames } in profile.stacks {
                let frames = Vec::from_iter(
                    frames
                        .into_iter()
                        .map(|(module, offset)| (*new.get(&module).unwrap_or(&0), offset)),
                );
                let index = *indices.entry(frames).or_insert_with_key(|frames| {
                    sum.stacks.push(Stack { frames: frames.clone(), ..Stack::default() });
                    sum.stacks.len() - 1
                });
                let stack = &mut sum.stacks[index];
                stack.live.add(live);
                stack.peak.add(peak);
                stack.allocated.add(allocated);
            }
        }
        Self { others: count - 1, ..sum }
    }
}
