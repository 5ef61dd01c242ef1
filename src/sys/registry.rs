//! A list of the metadata mappings. They are full of the addresses of blocks, so the search for
//! lost blocks has to leave them out. It takes no lock, since signal handlers may map metadata.

use super::metadata::{map_unlisted, unmap_metadata};
use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicUsize, Relaxed};

const CHUNK_BYTES: usize = 64 << 10;

/// A start and an end. A start of zero is a vacant entry.
type Entry = [AtomicUsize; 2];

static FIRST: [Entry; 32] = [const { [const { AtomicUsize::new(0) }; 2] }; 32];
static CHUNKS: [AtomicPtr<Entry>; 64] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 64];

fn entries() -> impl Iterator<Item = &'static Entry> {
    let chunks =
        CHUNKS.iter().map(|chunk| chunk.load(Acquire)).take_while(|start| !start.is_null());
    // SAFETY: `add` mapped each chunk for good, and zeros are entries.
    let chunk =
        |start| unsafe { core::slice::from_raw_parts(start, CHUNK_BYTES / size_of::<Entry>()) };
    FIRST.iter().chain(chunks.map(<*mut Entry>::cast_const).flat_map(chunk))
}

/// Lists a mapping. If there is no memory for that, it is searched like the program's own.
pub(super) fn add(start: usize, end: usize) -> Option<()> {
    let claim = |entry: &&Entry| {
        entry[0].load(Relaxed) == 0 && entry[0].compare_exchange(0, start, AcqRel, Relaxed).is_ok()
    };
    loop {
        if let Some(entry) = entries().find(claim) {
            entry[1].store(end, Relaxed);
            return Some(());
        }
        let vacant = CHUNKS.iter().find(|chunk| chunk.load(Relaxed).is_null())?;
        let chunk = map_unlisted(CHUNK_BYTES)?;
        let start = chunk.as_ptr().cast();
        if vacant.compare_exchange(core::ptr::null_mut(), start, AcqRel, Relaxed).is_err() {
            // SAFETY: it was mapped just above, and was never shared.
            unsafe { unmap_metadata(chunk, CHUNK_BYTES) };
        }
    }
}

pub(super) fn remove(start: usize) {
    if let Some(entry) = entries().find(|entry| entry[0].load(Relaxed) == start) {
        entry[1].store(0, Relaxed);
        entry[0].swap(0, AcqRel);
    }
}

/// The start and end of each metadata mapping, without its guard pages, in no order.
pub(crate) fn metadata_ranges() -> impl Iterator<Item = [usize; 2]> {
    entries()
        .map(|entry| entry.each_ref().map(|word| word.load(Relaxed)))
        .filter(|[a, b]| 0 < *a && a < b)
}
