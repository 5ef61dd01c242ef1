//! The invariants of the entries of large blocks, and of the budgets of mappings.

use super::guard::audit::splits;
use super::mapping::audit::own;
pub(crate) use super::mapping::audit::start_budget;
use super::{Free, Shape, SlotList, large, process};
use crate::logic::record;
use crate::sync::Relaxed;
use crate::testing::spec::audit::{Census, Listed, guards_are_complete};
use crate::testing::spec::system::system;

/// Sets the flag that libc keeps.
pub(crate) fn say_if_alone(is_alone: bool) {
    process::single_threaded_flag().inspect(|flag| flag.store(is_alone.into(), Relaxed));
}

impl Free {
    pub(crate) fn listed(&self, class: usize) -> Listed {
        assert_eq!(self.cell.shape, Shape::of(class), "a list has the shape of another class");
        Listed { base: self.base(), class, record: self.cell.address.addr().get() }
    }
}

impl SlotList {
    pub(crate) fn address(&self) -> usize {
        self.entries.as_ptr().addr()
    }
}

pub(crate) fn budgets(census: &mut Census) {
    super::cells::audit::chunks(census);
    assert_eq!((splits(), own()), (census.splits, census.own), "the budgets of mappings");
    assert_eq!(super::splitting_cells(), census.splitting, "the cells that split a chunk");
}

pub(crate) fn large_blocks(census: &mut Census) {
    for entry in large::entries() {
        census.metadata.push(core::ptr::from_ref(entry).addr());
        let Some(block) = entry.block() else {
            assert!(entry.range().is_empty(), "an unused entry is in the index");
            continue;
        };
        // SAFETY: an entry with a block has a mapping, and no other thread is running.
        let mapping = unsafe { (*entry.mapping.get()).assume_init_ref() };
        let (range, data) = (mapping.range(), mapping.data());
        assert_eq!(entry.range(), range);
        assert_eq!(entry.lengths(), (data.len(), mapping.guarded()));
        let found = |address| large::find(address).is_some_and(|found| core::ptr::eq(found, entry));
        assert!(found(range.start) && found(range.end - 1), "the index lacks {range:x?}");
        assert!(!found(range.start - 1) && !found(range.end), "the index goes beyond {range:x?}");
        [range.start, block.address, block.size, block.state]
            .into_iter()
            .for_each(|fact| census.note(fact));
        mapping.audit(census);
        if block.state >= record::LIVE {
            assert!(data.start <= block.address && block.address + block.size <= data.end);
            assert!(data.end - block.address - block.size < process::page_size(), "a spare page");
            census.add_block(&block);
            census.isolated += usize::from(entry.is_isolated.load(Relaxed));
        } else {
            assert!(block.state == record::WIPED && data.is_empty(), "{block:x?}");
            let is_sealed = system().is_closed(range.clone());
            assert!(is_sealed || !guards_are_complete(), "{block:x?} is not sealed");
            let mark = system().mark_in(range);
            let is_given_up = mapping.is_never_renewed();
            assert!(
                mark.is_none() || is_given_up || system().failures > 0,
                "{block:x?} is still {mark:?}"
            );
        }
    }
}
