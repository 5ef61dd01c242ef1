//! The states of all threads: where they are kept, and how an idle thread's cache is reached.

#[cfg(any(test, fuzzing))]
pub(crate) mod audit;

use core::ptr::NonNull;

use super::callbacks::{Cache, Callbacks, HeapFloor, Thread};
use super::cell::Zeroable;
use super::exclusive::NOTICE;
use super::hash::GOLDEN;
use super::host::current_thread;
use super::lock::{AnyLock, Lock};
use super::roots::{self, Rooted};
use super::store;

/// Its state comes first, so the two have one address. The rest belongs to the list.
#[repr(C)]
struct Member {
    state: Thread,
    /// What [`current_thread`] is for its thread.
    id: usize,
    next: Chain,
    /// When its cache was asked for, unless it has been seized since.
    asked_at: Option<u64>,
}

type Chain = Option<NonNull<Member>>;

/// Chains of members, by the hash of their ids.
struct List([Chain; 64]);

// SAFETY: through it, other threads reach only what belongs to the list, and caches, which are `Send`.
unsafe impl Send for List {}
// SAFETY: zeros are empty chains.
unsafe impl Zeroable for List {}
// SAFETY: the part is its own.
unsafe impl Rooted for Lock<List> {
    const PART: (usize, usize) = roots::part::THREADS;
}

impl List {
    /// The link that leads to the member with this id, or else the end of its chain.
    fn link_to(&mut self, id: usize) -> &mut Chain {
        let mut link = &mut self.0[id.wrapping_mul(GOLDEN) >> 58];
        // SAFETY: a member lasts while it is in the list, and these fields are the list's.
        unsafe {
            while let Some(member) = link.map(NonNull::as_ptr).filter(|&it| (*it).id != id) {
                link = &mut (*member).next;
            }
        }
        link
    }

    /// Puts a member in the place of this thread's, and returns the one that was there.
    ///
    /// # Safety
    /// `new` has this thread's id, and lasts until it is replaced.
    unsafe fn replace(&mut self, new: Chain) -> Chain {
        let link = self.link_to(current_thread());
        let old = *link;
        // SAFETY: both are members, and the field is the list's.
        unsafe {
            let rest = old.and_then(|old| (*old.as_ptr()).next);
            *link = new.inspect(|new| (*new.as_ptr()).next = rest).or(rest);
        }
        old
    }
}

/// Makes a state where it stays, so that a short stack is spared a copy. `None` is out of memory.
#[inline(always)]
pub(super) fn keep(make: impl FnOnce() -> Thread) -> Option<NonNull<Thread>> {
    const { assert!(align_of::<Member>() <= store::ALIGN) };
    let (piece, id) = (store::take(size_of::<Member>())?, current_thread());
    // SAFETY: the piece is long enough, aligned and ours.
    unsafe { piece.cast().write(Member { state: make(), id, next: None, asked_at: None }) };
    Some(piece.cast())
}

/// Lists this thread's state.
///
/// A thread whose first call comes in the last round of key destructors ends unheard. libc soon gives its
/// id to another, which shows that it is gone, and so its state ends here.
///
/// # Safety
/// `keep` gave `state` to this thread, which has no other.
pub(super) unsafe fn enlist(state: NonNull<Thread>) {
    let list = roots::get::<Lock<List>>().and_then(Lock::lock_unless_held);
    // SAFETY: as the caller promised. Two threads that are alive never have the same id.
    unsafe {
        if let Some(left) = list.and_then(|mut list| list.replace(Some(state.cast()))) {
            discard(left);
        }
    }
}

/// Ends this thread's state.
///
/// # Safety
/// `keep` gave it to this thread, and nothing but the list refers to it any more.
pub(super) unsafe fn end(state: NonNull<Thread>) {
    // If a signal handler ends a thread that is walking the list, the state has to stay.
    let Some(mut list) = roots::get::<Lock<List>>().and_then(Lock::lock_unless_held) else {
        return;
    };
    // SAFETY: as the caller promised, and now the list lets go of it too.
    unsafe {
        if *list.link_to(current_thread()) == Some(state.cast()) {
            list.replace(None);
        }
        drop(list);
        discard(state.cast());
    }
}

/// # Safety
/// Nothing refers to the member.
unsafe fn discard(member: NonNull<Member>) {
    // SAFETY: as the caller promised, and `keep` took this many bytes.
    unsafe {
        HeapFloor::thread_ended(&member.as_ref().state);
        member.drop_in_place();
        store::give_back(member.cast(), size_of::<Member>());
    }
}

/// Asks each thread for its cache, which keeps it off the cached path until it answers. A thread that has
/// not answered since the last call is idle, and `work` is done on its cache for it, once.
pub(crate) fn recall_caches(work: Option<fn(&mut Cache)>) {
    let Some(list) = roots::get::<Lock<List>>().and_then(Lock::lock_unless_held) else { return };
    // SAFETY: a member lasts while it is in the list. Its cache is used only as other threads may, under
    // the list's lock, and the other fields are the list's.
    unsafe {
        let next = |member: &NonNull<Member>| (*member.as_ptr()).next;
        for member in list.0.iter().flat_map(|&first| core::iter::successors(first, next)) {
            let member = member.as_ptr();
            let (cache, asked_at) = (&(*member).state.cache, &mut (*member).asked_at);
            if cache.ask() {
                *asked_at = Some(roots::milliseconds());
            } else if asked_at.is_some_and(|then| roots::milliseconds() >= then + NOTICE)
                && work.is_some_and(|work| cache.seize(work))
            {
                *asked_at = None;
            }
        }
    }
}

pub(crate) fn lock() -> Option<&'static dyn AnyLock> {
    Some(roots::get::<Lock<List>>()?)
}

/// Forgets the threads that a fork left behind. Their caches may have been half changed.
pub(super) fn forget_others() {
    if let Some(mut list) = roots::get::<Lock<List>>().and_then(Lock::lock_unless_held) {
        // SAFETY: this thread's member goes back into the list.
        unsafe {
            let own = list.replace(None);
            list.0.fill(None);
            list.replace(own);
        }
    }
}
