//! Scripts: the calls that a program makes. Any bytes spell one, eight to a step.

use core::fmt;
use std::format;
use std::string::String;
use std::vec::Vec;

use super::machine::{GuardRegions, Machine};
use super::system::{LONGEST_MAPPING, Mark};
use crate::call::Function;

/// The default heap, and three named ones.
pub(super) const HEAPS: usize = 4;
pub(super) const STEP_BYTES: usize = 8;

/// A `block` counts back from the newest live one, round and round. A step on a heap that doesn't
/// exist uses the default heap, and one on a block when there is none does nothing.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// With no heap, the thread's current one.
    Allocate {
        heap: Option<usize>,
        function: Function,
        size: usize,
        align: usize,
        count: usize,
    },
    /// Frees `count` blocks, passing over `gap` after each.
    Free {
        block: usize,
        count: usize,
        gap: usize,
        is_rust: bool,
    },
    Reallocate {
        block: usize,
        size: Size,
        align: usize,
        is_rust: bool,
    },
    /// Destroys the heap first, if it exists.
    Create {
        heap: usize,
        options: String,
    },
    Configure {
        heap: usize,
        options: String,
    },
    Reset {
        heap: usize,
    },
    Destroy {
        heap: usize,
    },
    MakeCurrent {
        heap: usize,
    },
    Trim {
        heap: usize,
    },
    Check {
        heap: usize,
    },
    /// The cheaper check that every heap gets when the process ends.
    CheckAsAtExit {
        heap: usize,
    },
    Audit,
    Wait {
        milliseconds: i64,
    },
    /// Light traffic in one size, after which all else that is free has gone back.
    Quiet {
        size: usize,
    },
    /// Threads have waited for each other, so each uses its own arena.
    Contend {
        heap: usize,
    },
    /// A new thread takes the next steps, and ends.
    Thread {
        steps: usize,
    },
    /// The child goes on with the script.
    Fork,
    /// The system lets some mapping calls through, and then fails some.
    Fail {
        spared: usize,
        count: usize,
    },
    /// The program does something to whole pages of a large block: the newest, from `block` back.
    Mark {
        block: usize,
        mark: Mark,
        part: Part,
    },
    /// `mlockall`, with `MCL_FUTURE` or without, or with `None`, `munlockall`.
    LockAll {
        future: Option<bool>,
    },
    Misuse(Misuse),
}

/// Some of a block's bytes or pages.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    First,
    Middle,
    Last,
    All,
}

impl Part {
    const ALL: [Self; 4] = [Self::First, Self::Middle, Self::Last, Self::All];

    /// Which of `count`, which is not zero.
    pub(super) fn of(self, count: usize) -> core::ops::Range<usize> {
        match self {
            Self::First => 0..1,
            Self::Middle => count / 2..count / 2 + 1,
            Self::Last => count - 1..count,
            Self::All => 0..count,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    Exactly(usize),
    ChangedBy(isize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Misuse {
    /// Frees or reallocates an address that is not a live block's.
    BadPointer {
        pointer: Pointer,
        reallocates: bool,
    },
    WrongSize {
        block: usize,
        by: usize,
        reallocates: bool,
    },
    WrongFamily {
        block: usize,
    },
    /// Flips bits in the byte after a block, or the one before it.
    Spill {
        block: usize,
        is_after: bool,
        bits: u8,
    },
    /// Asks for the room at each address around a pointer, and has a checked copy pass it.
    Overrun {
        pointer: Pointer,
    },
    /// Frees a block and writes to one byte of it.
    WriteAfterFree {
        block: usize,
        part: Part,
        checks_at_once: bool,
    },
    /// Allocates in a heap that was destroyed.
    StaleHandle,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Pointer {
    /// Counting back from the last block to be freed.
    Freed(usize),
    Near {
        block: usize,
        offset: isize,
    },
    /// The byte after a block.
    End(usize),
    Wild(usize),
}

pub(super) struct Script {
    pub(super) machine: Machine,
    /// The options of the default heap.
    pub(super) options: String,
    pub(super) steps: Vec<Step>,
}

const PRESETS: [&str; 10] = [
    "default", "default", "default", "default", "fast", "fast", "light", "strict", "strict",
    "debug",
];
const SHAPES: [&str; 24] = [
    "entropy=0",
    "entropy=1",
    "entropy=2",
    "entropy=4",
    "entropy=7",
    "entropy=10",
    "reuse_delay=0",
    "reuse_delay=1",
    "reuse_delay=4",
    "reuse_delay=12",
    "full_pools=on",
    "full_pools=off",
    "guard_interval=0",
    "guard_interval=1",
    "guard_interval=3",
    "guard_interval=32",
    "guard_interval=100",
    "overprovision=0",
    "overprovision=2",
    "overprovision=7",
    "overprovision=1000",
    "canary=off",
    "arenas=1",
    "arenas=64",
];
const CHANGES: [&str; 36] = [
    "wipe=on",
    "wipe=off",
    "verify=0",
    "verify=8",
    "verify=256",
    "verify=all",
    "quarantine=0",
    "quarantine=1",
    "quarantine=300K",
    "check_neighbors=on",
    "check_neighbors=off",
    "check_delete=on",
    "check_delete=off",
    "release=on",
    "release=off",
    "large_threshold=1",
    "large_threshold=200",
    "large_threshold=5000",
    "large_threshold=128K",
    "junk=on",
    "junk=off",
    "isolate=0",
    "isolate=1",
    "isolate=5",
    "guard=before",
    "guard=after",
    "isolate_limit=256K",
    "limit=0",
    "limit=3000",
    "limit=1M",
    "stack_depth=0",
    "stack_depth=2",
    "leaks=on",
    "trace=on",
    "profile=on,profile_interval=900",
    "lock=on",
];

fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}

/// Most bytes name no setting, so that the usual options, which take the cached path, are common.
fn settings(bytes: &[u8]) -> String {
    let setting =
        |&byte: &u8| SHAPES.iter().chain(&CHANGES).nth(usize::from(byte % 128).checked_sub(1)?);
    bytes.iter().filter_map(setting).map(|setting| format!(",{setting}")).collect()
}

fn options(preset: u8, bytes: &[u8]) -> String {
    format!("preset={}{}", pick(&PRESETS, preset), settings(bytes))
}

fn size(scale: u8, n: u8) -> usize {
    let n = usize::from(n);
    match scale % 32 {
        0..=5 => n,
        6..=11 => [8, 24, 100, 256][n % 4],
        12..=14 => 200 + 3 * n,
        15..=17 => [1000, 4096, 20_000, 70_000][n % 4],
        18..=19 => 37 * n,
        20..=21 => 515 * n,
        // Around each power of two up to 256 KiB.
        22..=25 => ((8 << (n % 16)) + 4usize)
            .saturating_sub([0, 2, 3, 4, 5, 6, 7, 11, 12, 13, 19, 20, 21, 27, 28, 29][n / 16]),
        26..=28 => (128 << 10) + 2049 * n,
        29 => 0,
        30 if n >= 240 => [5 << 20, 9 << 20, 33 << 20, 70 << 20][n % 4] - 24,
        31 if n >= 192 => [LONGEST_MAPPING, 1 << 47, isize::MAX as usize, usize::MAX][n % 4],
        _ => 4096 * (n % 64 + 1) - 24,
    }
}

fn align(byte: u8) -> usize {
    if byte < 192 { pick(&[16, 8, 16, 1], byte) } else { 1 << (byte % 24) }
}

fn count(byte: u8) -> usize {
    if byte < 192 { 1 } else { pick(&[2, 3, 5, 17, 70, 130, 300, 700], byte) }
}

impl Step {
    fn decode([code, a, b, c, d, e, f, g]: [u8; STEP_BYTES], with_misuse: bool) -> Self {
        use Function::{Aligned, Calloc, Malloc, New, NewArray, RustAlloc, RustAllocZeroed};
        let (heap, block, is_rust) =
            (usize::from(a) % HEAPS, usize::from(a) >> (g % 8), f % 2 == 0);
        let named = 1 + usize::from(a) % (HEAPS - 1);
        match code % if with_misuse { 93 } else { 73 } {
            0..=22 => Self::Allocate {
                heap: (a < 128).then_some(heap),
                function: pick(
                    &[Malloc, Calloc, Aligned, New, NewArray, RustAlloc, RustAllocZeroed],
                    f,
                ),
                size: size(b, c),
                align: align(d),
                count: count(e),
            },
            23..=36 => Self::Free { block, count: count(e), gap: pick(&[0, 0, 1, 6], b), is_rust },
            37..=41 => Self::Reallocate {
                block,
                size: Size::Exactly(size(b, c)),
                align: align(d),
                is_rust,
            },
            42..=46 => {
                let size = Size::ChangedBy(isize::from(c as i8) << pick(&[0, 0, 3, 7, 11], b) >> 2);
                Self::Reallocate { block, size, align: align(d), is_rust }
            }
            47..=49 => Self::Create { heap: named, options: options(b, &[c, d, e, f, g]) },
            50..=52 => Self::Configure {
                heap,
                options: format!("{}{}", pick(&CHANGES, b), settings(&[c])),
            },
            53 if b % 2 == 0 => Self::Reset { heap: named },
            53 => Self::Destroy { heap: named },
            54 => Self::MakeCurrent { heap },
            55..=56 => Self::Trim { heap },
            57 if b % 2 == 0 => Self::CheckAsAtExit { heap },
            57 => Self::Check { heap },
            58 => Self::Audit,
            59..=60 => Self::Thread { steps: usize::from(b % 16) },
            61 if b >= 192 => Self::Fork,
            61..=63 => Self::Fail {
                spared: usize::from(b % 32) >> (d % 4),
                count: pick(&[1, 1, 1, 2, 3, 8, 40], c),
            },
            67 if b >= 128 => Self::LockAll { future: pick(&[Some(false), Some(true), None], c) },
            64..=67 => Self::Mark { block, mark: pick(&Mark::ALL, c), part: pick(&Part::ALL, d) },
            68..=70 => Self::Wait { milliseconds: pick(&[300, 1000, 1000, 2500], b) },
            71 if b >= 192 => Self::Quiet { size: pick(&[0, 24, 1000], c) },
            71..=72 => Self::Contend { heap },
            misuse => Self::Misuse(Misuse::decode(misuse - 73, block, [b, c, d])),
        }
    }
}

impl Misuse {
    fn decode(code: u8, block: usize, [b, c, d]: [u8; 3]) -> Self {
        let reallocates = d % 4 == 3;
        let pointer = match code {
            0..=2 | 16 => Pointer::Freed(block),
            17 => Pointer::End(block),
            3..=5 | 18 => Pointer::Near {
                block,
                offset: isize::from(b as i8) << pick(&[0, 3, 4, 8, 12, 16], c),
            },
            6 => Pointer::Wild(
                (usize::from(b) + 1).rotate_right(c.into()).wrapping_sub(usize::from(d / 128)),
            ),
            7 => return Self::WrongSize { block, by: usize::from(b) + 1, reallocates },
            8 => return Self::WrongFamily { block },
            9..=12 => return Self::Spill { block, is_after: code != 9, bits: b.max(1) },
            13..=15 => {
                let part = pick(&Part::ALL, b);
                return Self::WriteAfterFree { block, part, checks_at_once: code == 13 };
            }
            _ => return Self::StaleHandle,
        };
        if code >= 16 {
            Self::Overrun { pointer }
        } else {
            Self::BadPointer { pointer, reallocates }
        }
    }
}

impl Script {
    /// The first step's worth of bytes gives the machine and the options.
    pub(super) fn decode(input: &[u8], with_misuse: bool) -> Self {
        use GuardRegions::{Ignored, Refused, Work};
        let mut words = input.as_chunks::<STEP_BYTES>().0.iter().copied();
        let [seed, kernel, quirks, preset, rest @ ..] = words.next().unwrap_or_default();
        let machine = Machine {
            seed,
            page_size: pick(&[4, 4, 4, 16, 64], kernel / 8) << 10,
            guard_regions: pick(&[Work, Refused, Work, Refused, Work, Ignored, Work, Work], kernel),
            follows_hints: quirks & 3 != 3,
            discards: quirks >> 2 & 3 != 3,
            moves_pages: quirks >> 4 & 3 != 3,
            tells_if_alone: quirks < 128,
            is_cramped: quirks >> 6 & 1 == 1,
            hides_aes: seed >> 1 & 7 == 7,
            is_crowded: seed >> 4 & 3 == 3,
        };
        // Some scripts have no failures, since more can be demanded then.
        let is_wanted = |step: &Step| seed % 2 == 1 || !matches!(step, Step::Fail { .. });
        let steps = words.map(|word| Step::decode(word, with_misuse)).filter(is_wanted).collect();
        Self { machine, options: options(preset, &rest), steps }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{:?}\n{}", self.machine, self.options)?;
        self.steps
            .iter()
            .zip(1..)
            .try_for_each(|(step, number)| writeln!(out, "{number:4} {step:?}"))
    }
}
