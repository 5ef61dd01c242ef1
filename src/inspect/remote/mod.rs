//! Answers what the command asks through the [beacon](crate::beacon): a sampling, or a trim.
//!
//! The process does the work itself, in a call of the allocator that holds no lock, and with only the heap's system calls.
//! The command makes single writes, so it leaves nothing half done if it is killed.

#[cfg(all(target_arch = "x86_64", not(any(feature = "portable", miri))))]
#[expect(unsafe_code, reason = "is entered from the middle of other code")]
mod knock;

use super::profile::stream;
use super::requests;
use super::view::remote as heaps;
use crate::beacon::{LEASE, MAGIC, VERSION, Word};
use crate::options::Id;
use crate::os::sandbox;
use crate::startup;
use crate::sync::{Acquire, AtomicBool, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::sys::beacon::{Beacon, address};
use crate::sys::roots;

/// One thread at a time answers.
static IS_ANSWERING: AtomicBool = AtomicBool::new(false);
/// The lease as it was last seen, and when that runs out.
static LAST_LEASE: AtomicUsize = AtomicUsize::new(0);
static DEADLINE: AtomicU64 = AtomicU64::new(0);

pub(super) fn started() {
    let Some(beacon) = Beacon::get() else { return };
    beacon.describe_records();
    heaps::describe(beacon);
    beacon.set(&[
        (Word::Version, VERSION),
        (Word::Own, address(beacon)),
        #[cfg(all(target_arch = "x86_64", not(any(feature = "portable", miri))))]
        (
            Word::Knock,
            if crate::loader::link_map::is_never_unloaded() {
                knock::entry as *const () as usize
            } else {
                0
            },
        ),
        (Word::HasClock, (roots::milliseconds() != 0).into()),
        (Word::IsUnserved, address(&startup::IS_UNSERVED)),
        (Word::IsSandboxed, address(&sandbox::ENTERED)),
    ]);
    beacon[Word::Magic].store(MAGIC, Release);
}

pub(super) fn before_unload() {
    Beacon::get().inspect(|beacon| beacon[Word::Magic].store(0, Release));
}

/// A child goes on sampling, so that the command can take it up, until its own lease runs out.
pub(super) fn after_fork_in_child() {
    IS_ANSWERING.store(false, Relaxed);
    Beacon::get().inspect(|beacon| {
        beacon[Word::Inherited].store(beacon[Word::Written].load(Relaxed), Relaxed);
        beacon[Word::Forks].fetch_add(1, Release);
    });
}

#[cold]
pub(super) fn answer() {
    alone(|beacon| {
        if !requests::holds_own_lock() {
            follow_sampling(beacon);
        }
        trim_if_wanted(beacon);
    });
}

fn alone(work: impl FnOnce(&'static Beacon)) {
    if !IS_ANSWERING.swap(true, Acquire) {
        Beacon::get().map(work);
        IS_ANSWERING.store(false, Release);
    }
}

fn follow_sampling(beacon: &'static Beacon) {
    let mut wanted = beacon[Word::WantedSampling].load(Acquire);
    let (now, lease) = (roots::milliseconds(), beacon[Word::Lease].load(Relaxed));
    if LAST_LEASE.swap(lease, Relaxed) != lease {
        DEADLINE.store(now + LEASE, Relaxed);
    }
    let mean = beacon[Word::Interval].load(Relaxed);
    let is_allowed = !heaps::is_locked() && Id::profile_interval.key().kind.allows(mean);
    if wanted != 0 && (now > DEADLINE.load(Relaxed) || !is_allowed) {
        let _ = beacon[Word::WantedSampling].compare_exchange(
            core::mem::take(&mut wanted),
            0,
            Relaxed,
            Relaxed,
        );
    }
    if wanted != beacon[Word::Sampling].load(Relaxed) {
        stream::replace(beacon, wanted);
        heaps::sample(if beacon[Word::Sampling].load(Relaxed) == 0 { 0 } else { mean });
    }
}

fn trim_if_wanted(beacon: &Beacon) {
    let wanted = beacon[Word::WantedTrim].load(Relaxed);
    if wanted != beacon[Word::Trimmed].load(Relaxed) && !heaps::is_locked() {
        heaps::trim();
        beacon[Word::Trimmed].store(wanted, Release);
    }
}
