//! Stores each stack once, for the life of the process, in at most 64 MiB.
//!
//! It is a hash table with chains. An entry is written in full, then pushed on its chain with one
//! compare-and-swap, and never changes again. So there is no lock for a signal or a fork to catch.

use core::ptr::{self, NonNull};

use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::{map_metadata, unmap_metadata};

const BUCKET_BITS: u32 = 15;
const CHUNK_WORDS: usize = 1 << 17;
const CHUNKS: usize = 64;
const WORDS: usize = CHUNKS * CHUNK_WORDS;
/// The last words are kept for stacks of one frame, of which a program has only so many.
const DEEP_WORDS: usize = WORDS - 4 * CHUNK_WORDS;
const HEADER_WORDS: usize = size_of::<Entry>() / size_of::<usize>();

static BUCKETS: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; 1 << BUCKET_BITS];
static STORAGE: [AtomicPtr<usize>; CHUNKS] = [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS];
static USED_WORDS: AtomicUsize = AtomicUsize::new(0);

/// A stored stack. The number is the index of its entry's first word plus one, and always comes
/// from [`store`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub u32);

impl StackId {
    /// No stack was recorded.
    pub(crate) const NONE: Self = Self(0);
}

/// What precedes the frames.
#[repr(C, align(8))]
struct Entry {
    next: AtomicU32,
    len: u32,
    mark: AtomicU32,
}

#[inline]
fn entry(id: StackId) -> Option<(&'static Entry, &'static [usize])> {
    let index = (id.0 as usize).checked_sub(1)?;
    let chunk = NonNull::new(STORAGE.get(index / CHUNK_WORDS)?.load(Acquire))?;
    // SAFETY: `write_entry` put a header and its frames here, and chunks are never unmapped.
    unsafe {
        let start = chunk.add(index % CHUNK_WORDS);
        let entry = start.cast::<Entry>().as_ref();
        let frames = start.add(HEADER_WORDS).as_ptr();
        Some((entry, core::slice::from_raw_parts(frames, entry.len as usize)))
    }
}

/// The return addresses of a stack, innermost first.
pub(crate) fn frames(id: StackId) -> &'static [usize] {
    entry(id).map_or(&[], |(_, frames)| frames)
}

/// A number kept with a stack, at first zero. The trace notes in it which file has the stack.
#[inline]
pub(crate) fn mark(id: StackId) -> Option<&'static AtomicU32> {
    entry(id).map(|(entry, _)| &entry.mark)
}

/// The id of `frames`, or none if they are empty or there is no room.
#[inline]
pub(super) fn store(frames: &[usize]) -> StackId {
    let mix =
        |hash: usize, frame: &usize| (hash.rotate_left(23) ^ frame).wrapping_mul(super::GOLDEN);
    let bucket = &BUCKETS[frames.iter().fold(0, mix) >> (usize::BITS - BUCKET_BITS)];
    find(bucket.load(Acquire), frames).unwrap_or_else(|| insert(bucket, frames))
}

#[inline]
fn find(head: u32, wanted: &[usize]) -> Option<StackId> {
    let mut id = StackId(head);
    loop {
        let (entry, frames) = entry(id)?;
        if frames == wanted {
            return Some(id);
        }
        id = StackId(entry.next.load(Relaxed));
    }
}

#[cold]
fn insert(bucket: &AtomicU32, frames: &[usize]) -> StackId {
    let Some(id) = write_entry(frames) else { return StackId::NONE };
    let Some((entry, _)) = entry(id) else { return StackId::NONE };
    loop {
        let head = bucket.load(Acquire);
        // Another thread may have stored the same stack meanwhile. Then our entry goes unused.
        if let Some(theirs) = find(head, frames) {
            return theirs;
        }
        entry.next.store(head, Relaxed);
        if bucket.compare_exchange(head, id.0, Release, Relaxed).is_ok() {
            return id;
        }
    }
}

fn write_entry(frames: &[usize]) -> Option<StackId> {
    let words = HEADER_WORDS + frames.len();
    let limit = match frames.len() {
        0 => return None,
        1 => WORDS,
        _ => DEEP_WORDS,
    };
    let place = |used: usize| {
        let fits = used % CHUNK_WORDS + words <= CHUNK_WORDS;
        if fits { used } else { used.next_multiple_of(CHUNK_WORDS) }
    };
    let advance = |used| Some(place(used) + words).filter(|&end| end <= limit);
    let index = place(USED_WORDS.fetch_update(Relaxed, Relaxed, advance).ok()?);
    let chunk = chunk(STORAGE.get(index / CHUNK_WORDS)?)?;
    // SAFETY: these words lie in the chunk, and advancing the count made them ours alone.
    unsafe {
        let start = chunk.add(index % CHUNK_WORDS);
        let (next, mark) = (AtomicU32::new(0), AtomicU32::new(0));
        start.cast().write(Entry { next, len: frames.len() as u32, mark });
        start.add(HEADER_WORDS).as_ptr().copy_from_nonoverlapping(frames.as_ptr(), frames.len());
    }
    Some(StackId(index as u32 + 1))
}

fn chunk(place: &AtomicPtr<usize>) -> Option<NonNull<usize>> {
    const BYTES: usize = CHUNK_WORDS * size_of::<usize>();
    NonNull::new(place.load(Acquire)).or_else(|| {
        let ours = map_metadata(BYTES)?;
        match place.compare_exchange(ptr::null_mut(), ours.as_ptr().cast(), AcqRel, Acquire) {
            Ok(_) => Some(ours.cast()),
            Err(theirs) => {
                // SAFETY: it was mapped just above, and was never shared.
                unsafe { unmap_metadata(ours, BYTES) };
                NonNull::new(theirs)
            }
        }
    })
}
