//! The figures of each heap, from its records. The process runs on meanwhile, and no lock of its is taken.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use slimguard::beacon::{self, FAULT_KINDS, LEAF_ENTRIES, MAP_LEAVES, SPARE_BYTES, SPARES, Word};

use super::process::{Allocator, Process};
use super::residency::Residency;

const MOST_HEAPS: u64 = 1 << 15;
const LONGEST_NAME: usize = 63;
/// No region has more slots, and no description of a region or of a large block is longer.
const MOST_RECORDS: u64 = 1 << 22;
const DESCRIPTION: usize = 1024;

#[derive(Default)]
pub struct Heap {
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub resident_bytes: u64,
    pub mapped_bytes: u64,
    pub guards_skipped: u64,
    /// In the order of [`FAULT_KINDS`].
    pub faults: [u64; FAULT_KINDS.len()],
}

pub struct Census {
    pub pid: i32,
    pub anonymous_bytes: u64,
    /// By name. Heaps that share one are added up.
    pub heaps: BTreeMap<String, Heap>,
}

impl Census {
    pub fn take(process: Process) -> Result<Self> {
        let mut reader = Reader {
            process: &process,
            residency: Residency::open(&process)?,
            heaps: BTreeMap::new(),
            budget: 0,
        };
        for allocator in &process.allocators {
            // Sound records take less than the memory that the process has mapped for its data.
            let writable = process.maps.0.iter().filter(|mapping| mapping.access.starts_with("rw"));
            reader.budget =
                writable.map(|it| it.range.end - it.range.start).sum::<u64>().saturating_mul(2);
            let names = reader.read_heaps(allocator)?;
            reader.read_regions(allocator, &names)?;
            reader.read_large_blocks(allocator, &names)?;
            reader.read_spares(allocator, &names[&0])?;
        }
        Ok(Self {
            pid: process.pid,
            anonymous_bytes: process.anonymous_bytes()?,
            heaps: reader.heaps,
        })
    }

    /// The part of the anonymous memory that is in the heaps. The two are read at different moments.
    pub fn served_share(&self) -> f64 {
        let resident: f64 = self.heaps.values().map(|heap| heap.resident_bytes as f64).sum();
        (resident / self.anonymous_bytes.max(1) as f64).min(1.0)
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// A copy of one of the allocator's structures, whose fields are at the offsets that the beacon gives.
struct Fields<'a> {
    bytes: Vec<u8>,
    allocator: &'a Allocator,
}

impl Fields<'_> {
    fn bytes<const N: usize>(&self, field: Word) -> [u8; N] {
        *self.bytes[self.allocator[field] as usize..].first_chunk().unwrap_or(&[0; N])
    }

    fn word(&self, field: Word) -> u64 {
        u64::from_ne_bytes(self.bytes(field))
    }

    fn half(&self, field: Word) -> u32 {
        u32::from_ne_bytes(self.bytes(field))
    }
}

/// The names of the heaps that exist, by their numbers.
type Names = BTreeMap<u32, String>;

struct Reader<'a> {
    process: &'a Process,
    residency: Residency<'a>,
    heaps: BTreeMap<String, Heap>,
    /// The bytes that may still be read.
    budget: u64,
}

impl Reader<'_> {
    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| self.process.damaged())?;
        Ok(())
    }

    /// Reads a structure as far as the last of these fields.
    fn fields<'a>(
        &mut self,
        allocator: &'a Allocator,
        address: u64,
        fields: &[Word],
    ) -> Result<Fields<'a>> {
        let last = fields
            .iter()
            .map(|&field| allocator[field])
            .max()
            .filter(|&last| last < DESCRIPTION as u64);
        let len = last.ok_or_else(|| self.process.damaged())?.next_multiple_of(8) + 8;
        self.spend(len)?;
        Ok(Fields { bytes: self.process.bytes(address, len as usize)?, allocator })
    }

    fn read_heaps(&mut self, allocator: &Allocator) -> Result<Names> {
        let (process, mut names) = (self.process, Names::new());
        let count = process.word(allocator[Word::NamedCount])?.min(MOST_HEAPS - 1) as usize;
        let mut heaps = if count == 0 {
            vec![0]
        } else {
            process.words(process.word(allocator[Word::NamedHeaps])?, count + 1)?
        };
        heaps[0] = allocator[Word::DefaultHeap];
        for (number, address) in (0..).zip(heaps) {
            let field = |word| address.wrapping_add(allocator[word]);
            let generation = process.bytes(field(Word::HeapGeneration), 4)?;
            if number != 0 && u32::from_ne_bytes(generation.as_chunks().0[0]) % 2 == 0 {
                continue;
            }
            let name = process.bytes(field(Word::HeapName), LONGEST_NAME + 1)?;
            let name =
                String::from_utf8_lossy(&name[..LONGEST_NAME.min(name[LONGEST_NAME].into())])
                    .into_owned();
            let heap = self.heaps.entry(name.clone()).or_default();
            add(&mut heap.guards_skipped, process.word(field(Word::HeapSkipped))?);
            heap.faults
                .iter_mut()
                .zip(process.words(field(Word::HeapFaults), FAULT_KINDS.len())?)
                .for_each(|(sum, more)| add(sum, more));
            names.insert(number, name);
        }
        Ok(names)
    }

    /// Adds a range of addresses to a heap, with its live blocks and their bytes.
    fn count(&mut self, name: &str, range: Range<u64>, (blocks, bytes): (u64, u64)) -> Result<()> {
        let resident = self.residency.of(range.clone())?;
        if let Some(heap) = self.heaps.get_mut(name) {
            add(&mut heap.mapped_bytes, range.end - range.start);
            add(&mut heap.resident_bytes, resident);
            add(&mut heap.live_blocks, blocks);
            add(&mut heap.live_bytes, bytes);
        }
        Ok(())
    }

    fn read_regions(&mut self, allocator: &Allocator, names: &Names) -> Result<()> {
        use Word::*;
        let mut regions = BTreeSet::new();
        for leaf in self
            .process
            .words(allocator[RegionMap], MAP_LEAVES)?
            .into_iter()
            .filter(|&leaf| leaf != 0)
        {
            self.spend(8 * LEAF_ENTRIES as u64)?;
            regions.extend(
                self.process.words(leaf, LEAF_ENTRIES)?.into_iter().filter(|&region| region != 0),
            );
        }
        for address in regions {
            let fields = [
                RegionStart,
                RegionLen,
                RegionHeap,
                RegionClass,
                RegionSlotSize,
                RegionRecords,
                RegionRecordCount,
            ];
            let region = self.fields(allocator, address, &fields)?;
            let Some(name) = names.get(&region.half(RegionHeap)) else { continue };
            let (len, slot_size) = (u64::from(region.half(RegionLen)), region.word(RegionSlotSize));
            let width = beacon::record_bytes(region.word(RegionClass) as usize);
            let bytes =
                region.word(RegionRecordCount).min(len / slot_size.max(1)).min(MOST_RECORDS)
                    * width as u64;
            self.spend(bytes)?;
            let records = self.process.bytes(region.word(RegionRecords), bytes as usize)?;
            let live = match width {
                1 => live(records.iter().map(|&record| record.into()), width, slot_size),
                _ => live(
                    records.as_chunks().0.iter().map(|&record| u32::from_ne_bytes(record) as usize),
                    width,
                    slot_size,
                ),
            };
            // The first slot is a few bytes into the first page.
            let start = region.word(RegionStart) & !4095;
            self.count(name, start..start.saturating_add(len), live)?;
        }
        Ok(())
    }

    fn read_spares(&mut self, allocator: &Allocator, name: &str) -> Result<()> {
        for &[start, end] in self.process.words(allocator[Word::Spares], 2 * SPARES)?.as_chunks().0
        {
            // The two may be from either side of a change.
            if (start..=start.saturating_add(SPARE_BYTES as u64)).contains(&end) {
                self.count(name, start..end, (0, 0))?;
            }
        }
        Ok(())
    }

    fn read_large_blocks(&mut self, allocator: &Allocator, names: &Names) -> Result<()> {
        use Word::*;
        let (mut address, mut seen) = (self.process.word(allocator[FirstEntry])?, BTreeSet::new());
        while address != 0 {
            if !seen.insert(address) {
                return Err(self.process.damaged());
            }
            let entry = self.fields(
                allocator,
                address,
                &[EntryNext, EntryRecord, EntrySize, EntryHeap, EntryStart, EntryLen],
            )?;
            let (start, is_live) =
                (entry.word(EntryStart), beacon::is_live(entry.word(EntryRecord) as usize));
            if let Some(name) = names.get(&entry.half(EntryHeap)) {
                let live = if is_live { (1, entry.word(EntrySize)) } else { (0, 0) };
                self.count(name, start..start.saturating_add(entry.word(EntryLen)), live)?;
            }
            address = entry.word(EntryNext);
        }
        Ok(())
    }
}

/// The live blocks among some records, and their bytes.
fn live(records: impl Iterator<Item = usize>, width: usize, slot_size: u64) -> (u64, u64) {
    let sizes = records
        .filter(|&record| beacon::is_live(record))
        .map(|record| beacon::block_size(record, width, slot_size as usize));
    sizes
        .fold((0, 0), |(blocks, bytes), size| (blocks + 1, u64::saturating_add(bytes, size as u64)))
}
