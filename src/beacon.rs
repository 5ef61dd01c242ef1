//! The beacon: the words through which the command finds the allocator in a running process, and asks it for things.
//!
//! They start the mapping that has the allocator's roots. The command reads and writes them through `/proc/PID/mem`,
//! which the kernel opens only for someone who may trace the process.

use crate::fault::FaultKind;
use crate::logic::{class, record};

/// What the first word holds.
pub const MAGIC: usize = usize::from_le_bytes(*b"slimgrd\x7f");
/// It changes with the meaning of any word, of the data that those lead to, or of the stream.
pub const VERSION: usize = 1;
/// The words that a beacon has room for.
pub const WORDS: usize = 48;

/// Sampling ends when [`Word::Lease`] has stood still for this many milliseconds.
pub const LEASE: u64 = 3000;

/// The place of each word. The first three keep theirs in every version.
#[derive(Clone, Copy)]
pub enum Word {
    /// [`MAGIC`], from when the rest is filled in.
    Magic,
    /// [`VERSION`].
    Version,
    /// The beacon's own address, which a copy of it doesn't have.
    Own,

    /// The address of a word that the command zeroes, to have the next call that leaves the cached path look here.
    Doorbell,
    /// The address of code through which a thread that waits in a system call can do a trim, or zero.
    Knock,
    /// Whether the allocator can tell the time, and so can end a sampling by itself.
    HasClock,
    /// The address of a byte that is set if the program has a `malloc` of its own.
    IsUnserved,
    /// The address of a byte that is set once the program has begun to install a seccomp filter.
    IsSandboxed,
    /// How many forks lie between the process that started the allocator and this one.
    Forks,

    /// The address of the default heap.
    DefaultHeap,
    /// The address of a pointer to the table of pointers to the other heaps, by their numbers.
    NamedHeaps,
    /// The address of the highest of those numbers.
    NamedCount,
    /// In a heap, the offset of 32 bits that are odd while a named one exists.
    HeapGeneration,
    /// That of its name: 63 bytes, and one for their length.
    HeapName,
    /// That of a word for each of [`FAULT_KINDS`].
    HeapFaults,
    /// That of the count of the guards that it went without.
    HeapSkipped,
    /// That of the option `lock`, in a word.
    HeapLock,

    /// The address of [`MAP_LEAVES`] pointers to [`LEAF_ENTRIES`] pointers to regions.
    RegionMap,
    /// In a region, the offset of the address of its first slot.
    RegionStart,
    /// That of its length, in 32 bits.
    RegionLen,
    /// That of its heap's number, in 32 bits.
    RegionHeap,
    /// That of its class.
    RegionClass,
    /// That of the size of its slots.
    RegionSlotSize,
    /// That of the address of its records.
    RegionRecords,
    /// That of their number.
    RegionRecordCount,

    /// The address of the starts and ends of the [`SPARES`].
    Spares,
    /// The address of a pointer to the first entry of a large block.
    FirstEntry,
    /// In an entry, the offset of the pointer to the next.
    EntryNext,
    /// That of its record.
    EntryRecord,
    /// That of the block's size.
    EntrySize,
    /// That of its heap's number, in 32 bits.
    EntryHeap,
    /// That of the start of its mapping.
    EntryStart,
    /// That of the mapping's length.
    EntryLen,

    /// The command writes this and the next three. It is a number for the sampling that it wants, or zero.
    WantedSampling,
    /// The mean bytes from one sample to the next.
    Interval,
    /// The command keeps changing it while it wants the sampling.
    Lease,
    /// A number that differs from [`Word::Trimmed`] asks for a trim.
    WantedTrim,

    /// The number of the sampling that is going on, or zero.
    Sampling,
    /// The address of its stream, which is a ring of [`STREAM_WORDS`].
    Stream,
    /// How many words the stream has had.
    Written,
    /// How many of those a forked child inherited.
    Inherited,
    /// The number of the last trim that was done.
    Trimmed,
}

/// Which signals end the wait of a thread, if they come while it is in the [knock](Word::Knock). These are the bits that
/// `SIGKILL` and `SIGSTOP` would have in its mask. With neither, the call has ended already, or the kernel sees to that.
pub mod ending {
    /// Any that has a handler.
    pub const BY_ANY_HANDLER: u64 = 1 << 8;
    /// The same, unless the handler has `SA_RESTART`.
    pub const UNLESS_RESTARTING: u64 = 1 << 18;
}

/// The bytes below a thread's stack pointer that the knock needs, with the red zone.
pub const KNOCK_ROOM: u64 = 224;

/// The most mappings of wiped pages that are kept for later large blocks.
pub const SPARES: usize = 16;
/// The most bytes in all of those.
pub const SPARE_BYTES: usize = 32 << 20;
/// The pointers at the top of the page map of regions.
pub const MAP_LEAVES: usize = 1 << 13;
/// The pointers in each of its leaves.
pub const LEAF_ENTRIES: usize = 1 << 15;

/// Each kind, at its own number.
pub const FAULT_KINDS: [FaultKind; 11] = {
    use FaultKind::*;
    [
        Overflow,
        Underflow,
        DoubleFree,
        InvalidFree,
        InvalidRealloc,
        WriteAfterFree,
        WrongSize,
        WrongFamily,
        UseAfterFree,
        GuardPage,
        DestroyedHeap,
    ]
};

const _: () = {
    let mut at = 0;
    while at < FAULT_KINDS.len() {
        assert!(FAULT_KINDS[at] as usize == at);
        at += 1;
    }
};

/// The bytes of each record of a class.
pub fn record_bytes(class: usize) -> usize {
    if class < class::NARROW_CLASSES { 1 } else { 4 }
}

/// Whether a slot's or an entry's record is that of a live block.
#[inline]
pub fn is_live(record: usize) -> bool {
    record::is_live(record::state(record))
}

/// The size of the block in a slot's record of so many bytes.
#[inline]
pub fn block_size(record: usize, bytes: usize, slot_size: usize) -> usize {
    match bytes {
        1 => slot_size.saturating_sub(1 + record::narrow_room(record)),
        _ => record::wide_size(record),
    }
}

/// The length of the stream.
pub const STREAM_WORDS: usize = 1 << 19;
/// The most words in one of its events.
pub const LONGEST_EVENT: usize = 70;

/// The first word of an event. The second is the number of those that follow.
pub mod event {
    /// A block was sampled: its address, size, heap and mean interval, and then its return addresses.
    pub const SAMPLED: usize = 1;
    /// The address of a sampled block that has ended.
    pub const RELEASED: usize = 2;
    /// The number of a heap that has lost all its blocks.
    pub const CLEARED: usize = 3;
}
