//! Which pages of a process are resident. Unlike `smaps`, `pagemap` holds the process's lock on its mappings
//! for only one page table at a time.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::process::Process;

const PRESENT: u64 = 1 << 63;
/// The pages that are asked about at once.
const BATCH: u64 = 4096;

pub struct Residency<'a> {
    process: &'a Process,
    file: File,
    page: u64,
    /// The pages that may still be asked about. Sound ranges don't overlap, so all of them are within the mappings.
    budget: u64,
}

impl<'a> Residency<'a> {
    pub fn open(process: &'a Process) -> Result<Self> {
        let file = File::open(process.folder.join("pagemap"));
        let file = if process.has_ended() {
            Err(process.damaged())?
        } else {
            file.with_context(|| format!("cannot read the page map of pid {}", process.pid))?
        };
        let (page, mapped) =
            (procfs::page_size(), process.maps.0.iter().map(|it| it.range.end - it.range.start));
        // The process may grow as we read.
        Ok(Self { process, file, page, budget: 2 * (mapped.sum::<u64>() / page) + (1 << 24) })
    }

    /// The resident bytes of a range.
    pub fn of(&mut self, range: Range<u64>) -> Result<u64> {
        let (pages, mut resident) = (range.start / self.page..range.end.div_ceil(self.page), 0);
        self.budget = self
            .budget
            .checked_sub(pages.end - pages.start)
            .ok_or_else(|| self.process.damaged())?;
        for first in pages.clone().step_by(BATCH as usize) {
            let mut entries = vec![0; 8 * BATCH.min(pages.end - first) as usize];
            self.file.read_exact_at(&mut entries, 8 * first).map_err(|_| self.process.damaged())?;
            resident += entries
                .as_chunks()
                .0
                .iter()
                .filter(|&&entry| u64::from_ne_bytes(entry) & PRESENT != 0)
                .count() as u64;
        }
        Ok(resident * self.page)
    }
}
