//! A thread's cache.

use crate::call::{Call, Function};
use crate::heap::cache::Cache;
use crate::heap::thread::Thread;
use crate::heap::{Request, general, process};
use crate::sys::tls;
use crate::{Options, Preset};

#[test]
fn a_slot_that_was_freed_last_is_remembered_through_a_refill_and_a_recall() {
    crate::testing::support::alone(|| {
        let options = Options::new().with_preset(Preset::Fast);
        process::start(Some(&options)).unwrap();
        let call = Call { function: Function::Malloc, caller: 0 };
        let refill =
            |thread: &Thread| general::refill(thread, Request { size: 40_000, align: 8 }, call);
        tls::with(|thread| {
            let thread = thread.unwrap();
            let class = (0..100).find_map(|_| refill(thread)).unwrap();
            let free_next = |cache: &mut Cache| {
                let slot = cache.wide_lists(class).unwrap().drawn.pop().unwrap();
                let base = slot.base();
                assert!(cache.keep(slot, class).is_none());
                base
            };
            let freed = thread.with_cache(free_next);
            refill(thread).unwrap();
            thread.with_cache(Cache::empty);
            assert_eq!(thread.with_cache(|cache| cache.last_put(class)).unwrap(), freed);
        });
    });
}
