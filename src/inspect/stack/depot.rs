//! Stores each stack once, for the life of the process, in at most 64 MiB.
//!
//! It is a hash table with chains. An entry is written in full, then pushed on its chain with one
//! compare-and-swap, and never changes again. So there is no lock for a signal or a fork to catch.
//!
//! An entry names the module of each frame. The same addresses in a module that took an unloaded
//! one's place are another stack.

use core::ptr::{self, NonNull};
use core::slice::from_raw_parts;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use super::frame::MAX_DEPTH;
use super::known::{KnownModule, ModuleId};
use super::location::Location;
pub(crate) use crate::fault::StackId;
use crate::sys::{GOLDEN, map_metadata, unmap_metadata};

const BUCKET_BITS: u32 = 15;
const CHUNK_WORDS: usize = 1 << 17;
const CHUNKS: usize = 64;
const WORDS: usize = CHUNKS * CHUNK_WORDS;
/// The last words are kept for stacks of one frame, of which a program has only so many.
const DEEP_WORDS: usize = WORDS - 4 * CHUNK_WORDS;
const HEADER_WORDS: usize = size_of::<Header>() / size_of::<usize>();

/// A [`StackId`] is the index of its entry's first word plus one.
static BUCKETS: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; 1 << BUCKET_BITS];
static STORAGE: [AtomicPtr<usize>; CHUNKS] = [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS];
static USED_WORDS: AtomicUsize = AtomicUsize::new(0);

/// What precedes the frames, which their modules follow.
#[repr(C)]
struct Header {
    /// The id in the low half, then the number of frames in a byte, then [`MAY_BE_UNLOADED`].
    /// It is written last: heaps pass ids between threads without ordering anything.
    seal: AtomicU64,
    next: AtomicU32,
    mark: AtomicU32,
}

/// A frame is in a module that `dlclose` can unload.
const MAY_BE_UNLOADED: u64 = 1 << 40;

struct StoredStack {
    header: &'static Header,
    frames: &'static [usize],
    modules: &'static [ModuleId],
    may_be_unloaded: bool,
}

const fn words_for(frames: usize) -> usize {
    HEADER_WORDS + frames + (frames * size_of::<ModuleId>()).div_ceil(size_of::<usize>())
}

/// The entry with this id, if there is one and this thread can see all of it.
#[inline]
fn entry(id: StackId) -> Option<StoredStack> {
    let index = (id.0 as usize).checked_sub(1)?;
    let chunk = NonNull::new(STORAGE.get(index / CHUNK_WORDS)?.load(Acquire))?;
    // SAFETY: a chunk is never unmapped, and has room for the longest entry after any index. The
    // seal shows that `write_entry` has finished this one.
    unsafe {
        let start = chunk.add(index % CHUNK_WORDS);
        let header = start.cast::<Header>().as_ref();
        let seal = header.seal.load(Acquire);
        let (frames, len) = (start.add(HEADER_WORDS).as_ptr(), usize::from((seal >> 32) as u8));
        (seal as u32 == id.0).then(|| StoredStack {
            header,
            frames: from_raw_parts(frames, len),
            modules: from_raw_parts(frames.add(len).cast(), len),
            may_be_unloaded: seal & MAY_BE_UNLOADED != 0,
        })
    }
}

/// The return addresses of a stack, innermost first.
pub(crate) fn frames(id: StackId) -> &'static [usize] {
    entry(id).map_or(&[], |entry| entry.frames)
}

/// The frames of a stack, innermost first, each with the module that it was in when it was stored.
pub(crate) fn locations(id: StackId) -> impl Iterator<Item = Location> + Clone {
    let (frames, modules) = entry(id).map_or((&[][..], &[][..]), |e| (e.frames, e.modules));
    frames.iter().zip(modules).map(|(frame, module)| Location {
        instruction: frame.wrapping_sub(1),
        module: module.get(),
    })
}

/// A number kept with a stack, at first zero. The trace notes in it which file has the stack.
#[inline]
pub(crate) fn mark(id: StackId) -> Option<&'static AtomicU32> {
    entry(id).map(|entry| &entry.header.mark)
}

/// The id of `frames`, or none if they are empty or there is no room.
#[inline]
pub(super) fn store(frames: &[usize]) -> StackId {
    let mix = |hash: usize, frame: &usize| (hash.rotate_left(23) ^ frame).wrapping_mul(GOLDEN);
    let bucket = &BUCKETS[frames.iter().fold(0, mix) >> (usize::BITS - BUCKET_BITS)];
    find(bucket.load(Acquire), frames).unwrap_or_else(|| insert(bucket, frames))
}

#[inline]
fn find(head: u32, wanted: &[usize]) -> Option<StackId> {
    let mut id = StackId(head);
    loop {
        let entry = entry(id)?;
        if entry.frames == wanted && (!entry.may_be_unloaded || are_loaded(entry.modules)) {
            return Some(id);
        }
        id = StackId(entry.header.next.load(Relaxed));
    }
}

#[inline(never)]
fn are_loaded(modules: &[ModuleId]) -> bool {
    let mut distinct = modules.chunk_by(|a, b| a == b).filter_map(|same| same.first()?.get());
    distinct.all(KnownModule::is_loaded)
}

#[cold]
fn insert(bucket: &AtomicU32, frames: &[usize]) -> StackId {
    let Some(id) = write_entry(frames) else { return StackId::NONE };
    let Some(entry) = entry(id) else { return StackId::NONE };
    loop {
        let head = bucket.load(Acquire);
        // Another thread may have stored the same stack meanwhile. Then our entry goes unused.
        if let Some(theirs) = find(head, frames) {
            return theirs;
        }
        entry.header.next.store(head, Relaxed);
        if bucket.compare_exchange(head, id.0, Release, Relaxed).is_ok() {
            return id;
        }
    }
}

fn write_entry(frames: &[usize]) -> Option<StackId> {
    let words = words_for(frames.len());
    let limit = match frames.len() {
        1 => WORDS,
        2..=MAX_DEPTH => DEEP_WORDS,
        _ => return None,
    };
    let place = |used: usize| {
        let fits = used % CHUNK_WORDS + words <= CHUNK_WORDS;
        if fits { used } else { used.next_multiple_of(CHUNK_WORDS) }
    };
    let advance = |used| Some(place(used) + words).filter(|&end| end <= limit);
    let index = place(USED_WORDS.fetch_update(Relaxed, Relaxed, advance).ok()?);
    let chunk = chunk(STORAGE.get(index / CHUNK_WORDS)?)?;
    let id = StackId(index as u32 + 1);
    let mut seal = u64::from(id.0) | (frames.len() as u64) << 32;
    // SAFETY: these words lie in the chunk, and advancing the count made them ours alone.
    unsafe {
        let start = chunk.add(index % CHUNK_WORDS);
        let modules = start.add(HEADER_WORDS + frames.len()).cast::<ModuleId>();
        for (i, &frame) in frames.iter().enumerate() {
            let module = KnownModule::around(frame.wrapping_sub(1));
            if module.is_some_and(|module| !module.is_permanent) {
                seal |= MAY_BE_UNLOADED;
            }
            start.add(HEADER_WORDS + i).write(frame);
            modules.add(i).write(module.map_or(ModuleId::NONE, |module| module.id));
        }
        start.cast::<Header>().as_ref().seal.store(seal, Release);
    }
    Some(id)
}

fn chunk(place: &AtomicPtr<usize>) -> Option<NonNull<usize>> {
    const BYTES: usize = (CHUNK_WORDS + words_for(u8::MAX as usize)) * size_of::<usize>();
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
