//! The live samples, and what each stack has: now, at the peak, and in all.

use super::sampling::Amount;
use super::table::Table;
use crate::inspect::stack::StackId;
use crate::sys::MappedVec;

/// A sampled block that is live.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) stack: StackId,
    /// The heap's number.
    pub(super) heap: u32,
    pub(super) weight: Amount,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Site {
    pub(super) live: Amount,
    pub(super) peak: Amount,
    pub(super) allocated: Amount,
    /// The number of the peak that `peak` is for. If there has been a later one, the site has not
    /// changed since, so `live` is what it had then. A new peak thus costs no pass over the sites.
    peak_number: u64,
}

impl Site {
    fn catch_up(&mut self, peak_number: u64) -> &mut Self {
        if self.peak_number != peak_number {
            (self.peak, self.peak_number) = (self.live, peak_number);
        }
        self
    }
}

pub(super) struct Samples {
    /// By address.
    samples: Table<Sample>,
    /// By stack.
    sites: Table<Site>,
    /// The live samples of each heap, so that clearing one that has none takes no search.
    heaps: Table<usize>,
    live_bytes: u64,
    peak_bytes: u64,
    peak_number: u64,
}

/// A table has no key 0.
fn key(number: u32) -> u64 {
    u64::from(number) + 1
}

impl Samples {
    pub(super) const fn new() -> Self {
        Self {
            samples: Table::new(),
            sites: Table::new(),
            heaps: Table::new(),
            live_bytes: 0,
            peak_bytes: 0,
            peak_number: 0,
        }
    }

    pub(super) fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// `None` means that there is no memory, and that no figure has the sample.
    pub(super) fn add(&mut self, address: usize, sample: Sample) -> Option<()> {
        // The release of an earlier block here may have been lost.
        self.release(address);
        let site = self.sites.entry(key(sample.stack.0))?.catch_up(self.peak_number);
        let in_heap = self.heaps.entry(key(sample.heap))?;
        *self.samples.entry(address as u64)? = sample;
        *in_heap += 1;
        site.live.add(sample.weight);
        site.allocated.add(sample.weight);
        self.live_bytes = self.live_bytes.saturating_add(sample.weight.bytes);
        if self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_number += 1;
        }
        Some(())
    }

    pub(super) fn release(&mut self, address: usize) -> Option<()> {
        let sample = self.samples.remove(address as u64)?;
        self.live_bytes = self.live_bytes.saturating_sub(sample.weight.bytes);
        let site = self.sites.get_mut(key(sample.stack.0))?;
        site.catch_up(self.peak_number).live.remove(sample.weight);
        self.heaps.get_mut(key(sample.heap)).map(|count| *count -= 1)
    }

    pub(super) fn release_heap(&mut self, heap: u32) {
        let mut from = 0;
        while self.heaps.get_mut(key(heap)).is_some_and(|count| *count != 0)
            && let Some((at, address, sample)) = self.samples.next(from)
        {
            let released = sample.heap == heap && self.release(address as usize).is_some();
            from = at + usize::from(!released);
        }
    }

    /// Forgets all but the live blocks, which are what a forked child inherits.
    pub(super) fn restart(&mut self) {
        self.peak_bytes = self.live_bytes;
        self.peak_number += 1;
        self.sites.iter_mut().for_each(|(_, site)| site.allocated = site.live);
    }

    /// A copy of the sites, or `None` if there is no memory for it.
    pub(super) fn sites(&mut self) -> Option<MappedVec<(StackId, Site)>> {
        let mut copy = MappedVec::new();
        copy.reserve(self.sites.len())?;
        for (key, site) in self.sites.iter_mut().filter(|(_, site)| site.allocated.blocks != 0) {
            copy.push((StackId((key - 1) as u32), *site.catch_up(self.peak_number)))?;
        }
        Some(copy)
    }
}
