//! The invariants of large blocks, for the specification's audit.

use super::LARGE;
use super::mapping::Mapping;
use crate::record::State;
use crate::spec::audit::{Census, guards_are_complete};
use crate::spec::system::system;
use crate::sys::guard::Fence;

pub(crate) fn audit(census: &mut Census) {
    let (large, mut live) = (LARGE.lock(), [0; 2]);
    census.metadata.push(large.table.entries.as_ptr() as usize);
    for (id, entry) in large.table.entries.iter().enumerate().filter(|(_, e)| e.mapping.len > 0) {
        let (block, range, data) = (entry.block, entry.mapping.range(), entry.mapping.data());
        let found = |address| large.table.find(address).is_some_and(|(found, _)| found == id);
        assert!(found(range.start) && found(range.end - 1), "the index lacks {range:x?}");
        assert!(!found(range.start - 1) && !found(range.end), "the index goes beyond {range:x?}");
        census.note((id, &range, block.address, block.size, block.state.is_live()));
        add_mapping(&entry.mapping, census);
        if block.state.is_live() {
            assert!(data.start < block.address && block.address + block.size <= data.end);
            audit_guards(&entry.mapping);
            census.add_block(&block);
            live[usize::from(entry.is_isolated)] += 1;
        } else {
            assert!(matches!(block.state, State::Wiped | State::Unused), "{block:x?}");
            assert!(
                !guards_are_complete() || system().is_closed(range),
                "{block:x?} is not sealed"
            );
        }
    }
    assert_eq!(large.table.live, live);
    for mapping in large.stock.mappings.iter().flatten() {
        assert!(large.table.find(mapping.start).is_none(), "a stocked mapping is in the index");
        audit_guards(mapping);
        add_mapping(mapping, census);
    }
}

fn add_mapping(mapping: &Mapping, census: &mut Census) {
    let fences = mapping.fences.iter().filter(|&&fence| fence == Fence::Protected);
    census.splits += fences.count() + usize::from(mapping.is_split);
    census.mappings.push(mapping.range());
}

fn audit_guards(mapping: &Mapping) {
    let (range, data) = (mapping.range(), mapping.data());
    assert!(system().is_open(data.clone()), "the data of {mapping:x?} is inaccessible");
    for (guard, fence) in
        [range.start..data.start, data.end..range.end].into_iter().zip(mapping.fences)
    {
        let is_excused = fence == Fence::Open && !guards_are_complete();
        assert!(
            !guard.is_empty() && (is_excused || system().is_closed(guard)),
            "{mapping:x?} lacks a guard"
        );
    }
}

/// The bytes that a heap's live large blocks may keep resident.
pub(crate) fn committed(heap: u32) -> usize {
    let large = LARGE.lock();
    let own =
        large.table.entries.iter().filter(|e| e.block.heap == heap && e.block.state.is_live());
    own.map(|entry| entry.mapping.data().len()).sum()
}
