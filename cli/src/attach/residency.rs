//! Which pages of a process are resident. We ask about few at a time, since the kernel holds the process's lock
//! on its mappings meanwhile.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use super::process::Process;
use super::scan::scan;
use crate::os;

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
        let (mut at, end, mut resident) =
            (range.start / self.page, range.end.div_ceil(self.page), 0);
        // No address of a process has the top bits.
        self.budget = self
            .budget
            .checked_sub(end - at)
            .filter(|_| range.end >> 60 == 0)
            .ok_or_else(|| self.process.damaged())?;
        while at < end && os::interrupted().is_none() {
            let next = end.min(at + BATCH);
            // Addresses that are reserved or held back can be many.
            let closed =
                self.process.maps.at(at * self.page).filter(|it| it.access.starts_with("---"));
            at = match closed
                .map(|it| it.range.end / self.page)
                .filter(|&closed| closed > at + BATCH)
            {
                Some(closed) => closed,
                None => {
                    let scanned = scan(&self.file, at * self.page..next * self.page, self.page);
                    resident += scanned.or_else(|_| self.read(at..next))?;
                    next
                }
            };
        }
        Ok(resident)
    }

    /// For a kernel that can't scan. It can't tell the zero page from others.
    fn read(&self, pages: Range<u64>) -> Result<u64> {
        let mut entries = vec![0; 8 * (pages.end - pages.start) as usize];
        self.file
            .read_exact_at(&mut entries, 8 * pages.start)
            .map_err(|_| self.process.damaged())?;
        let present =
            entries.as_chunks().0.iter().filter(|&&entry| u64::from_ne_bytes(entry) & PRESENT != 0);
        Ok(present.count() as u64 * self.page)
    }
}

#[test]
fn reading_and_scanning_agree() {
    let heap = slimguard::Heap::new("scanned", slimguard::Options::new()).unwrap();
    let (page, process) = (procfs::page_size(), Process::open(std::process::id() as i32).unwrap());
    let filled = std::hint::black_box(vec![1u8; (BATCH + 3) as usize * page as usize]);
    let first = (filled.as_ptr() as u64).div_ceil(page);
    let (pages, mut residency) = (first..first + BATCH + 2, Residency::open(&process).unwrap());
    assert_eq!(residency.of(pages.start * page..pages.end * page).unwrap(), (BATCH + 2) * page);
    assert_eq!(residency.read(pages).unwrap(), (BATCH + 2) * page);
    drop(heap);
}
