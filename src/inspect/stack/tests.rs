use core::ffi::{c_int, c_void};
use core::hint::black_box;
use std::sync::Mutex;
use std::vec::Vec;

use super::*;
use crate::loader::module;

fn ours(caller: usize) -> Vec<usize> {
    let mut frames = [0; MAX_DEPTH];
    let len = capture(caller, &mut frames);
    frames[..len].to_vec()
}

/// The stack according to the unwinder that `std` links.
fn reference() -> Vec<usize> {
    type Step = extern "C" fn(*mut c_void, &mut Vec<usize>) -> c_int;
    #[expect(improper_ctypes, reason = "the vector is only passed through")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: Step, frames: &mut Vec<usize>) -> c_int;
        fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: &mut c_int) -> usize;
    }
    extern "C" fn step(context: *mut c_void, frames: &mut Vec<usize>) -> c_int {
        let mut interrupted = 0;
        // SAFETY: the unwinder passed this context.
        let pc = unsafe { _Unwind_GetIPInfo(context, &mut interrupted) };
        frames.extend((pc != 0).then_some(pc + interrupted as usize));
        0
    }
    let mut frames = Vec::new();
    // SAFETY: `step` takes the data that it is given.
    unsafe { _Unwind_Backtrace(step, &mut frames) };
    frames
}

/// Both stacks, from the caller of this function outwards.
#[inline(never)]
fn both() -> (Vec<usize>, Vec<usize>) {
    let (ours, mut reference) = (ours(boundary()), reference());
    let start = reference.iter().position(|frame| Some(frame) == ours.first());
    reference.drain(..start.unwrap_or(0));
    reference.truncate(MAX_DEPTH);
    (ours, reference)
}

#[inline(never)]
fn nested<T>(depth: usize, work: &dyn Fn() -> T) -> T {
    #[repr(align(128))]
    struct Realigned([u8; 5000]);
    let local = Realigned([0; 5000]);
    let result = if depth == 0 { work() } else { nested(depth - 1, work) };
    black_box(&local.0);
    result
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl has no unwind tables")]
fn agrees_with_the_system_unwinder_with_a_cold_and_a_warm_cache() {
    for depth in [0, 10, 10, 100] {
        let (ours, reference) = nested(depth, &both);
        assert!(ours.len() > depth.min(MAX_DEPTH - 1));
        assert_eq!(ours, reference);
    }
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl has no unwind tables")]
fn walks_out_of_a_signal_handler_and_through_libc() {
    static SEEN: Mutex<(Vec<usize>, Vec<usize>)> = Mutex::new((Vec::new(), Vec::new()));
    extern "C" fn handler(_: c_int) {
        *SEEN.lock().unwrap() = both();
    }
    // SAFETY: no other test uses the signal, and it arrives where the handler may allocate.
    nested(5, &|| unsafe {
        libc::signal(libc::SIGURG, handler as *const () as usize);
        libc::raise(libc::SIGURG)
    });
    let (ours, reference) = &*SEEN.lock().unwrap();
    assert!(ours.len() > 8);
    assert_eq!(ours, reference);
}

#[test]
fn starts_at_the_caller_that_it_is_given() {
    nested(5, &|| {
        let whole = both().0;
        let tail = &whole[3..];
        let first = tail.iter().rposition(|&frame| frame == tail[0]).unwrap() + 1;
        assert_eq!(ours(tail[first]), tail[first..]);
        assert_eq!(ours(0x1234), [0x1234], "a caller that is not on the stack is still kept");
    });
}

#[test]
fn stores_each_stack_once_under_contention() {
    let stack = |n: usize| (0..=n % MAX_DEPTH).map(|i| 0x1000 + n * 64 + i).collect::<Vec<_>>();
    let store_all = || (0..10_000).map(|n| depot::store(&stack(n))).collect::<Vec<_>>();
    let ids = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(store_all)).map(|thread| thread.join().unwrap())
    });
    assert!(ids.iter().all(|other| *other == ids[0]));
    for (n, &id) in ids[0].iter().enumerate() {
        assert_eq!(frames(id), stack(n));
    }
    assert_eq!(frames(intern(0x4321, 1)), [0x4321]);
    assert_eq!(frames(intern(0, 3)).len(), 3);
    assert!(frames(StackId::NONE).is_empty());
}

#[test]
fn a_number_that_is_no_stack_has_no_frames() {
    let StackId(id) = depot::store(&[usize::MAX; MAX_DEPTH]);
    for wild in (id + 1..id + 80).chain([1 << 17, u32::MAX]) {
        assert_eq!((frames(StackId(wild)).len(), locations(StackId(wild)).count()), (0, 0));
    }
}

#[test]
fn the_search_for_older_libcs_finds_the_same_modules() {
    let describe = |module: &module::Module| {
        Some((module.range(), module.path().to_vec(), module.build_id().to_vec()))
    };
    for code in [libc::qsort as *const () as usize, ours as *const () as usize] {
        assert_eq!(
            module::by_search(code, describe).unwrap(),
            module::around(code, describe).unwrap()
        );
        assert!(Location::of(code + 1).module.unwrap().is_permanent);
    }
    assert!(module::by_search(8, describe).is_none() && Location::of(8).module.is_none());
}

#[test]
fn probing_tells_readable_pages_from_others() {
    use crate::os::probe::is_readable;
    use crate::sys::memory::{Access, map};
    assert!(is_readable(map(4096, Access::ReadWrite).unwrap() + 1));
    assert!(!is_readable(map(4096, Access::None).unwrap()));
    assert!(!is_readable(0) && !is_readable(0x4141_4141_4141_4141));
}
