//! The invariants of the chunks of cells.

use std::vec::Vec;

use crate::sys::guard::Guard;
use crate::testing::spec::audit::Census;
use crate::testing::spec::system::system;

/// Each cell is loose, or one mapping's, or its chunk's own. The census gets those too.
pub(in crate::sys) fn chunks(census: &mut Census) {
    let mut taken = 0;
    census.cells.sort_unstable_by_key(|cell| cell.start);
    super::with_chunks(|chunks| {
        taken += chunks.loose;
        for chunk in chunks.list.iter() {
            let cell = |number| chunk.start + number * chunk.cell_len;
            let mut is_unused: Vec<_> = (0..chunk.fresh).map(|_| false).collect();
            for &number in chunk.unused.iter() {
                assert!(!core::mem::replace(&mut is_unused[number as usize], true), "a cell twice");
            }
            assert!(is_unused.contains(&false), "a chunk with no cell out is still mapped");
            for (number, is_unused) in is_unused.into_iter().enumerate() {
                let range = cell(number)..cell(number + 1);
                let found = census.cells.binary_search_by_key(&range.start, |cell| cell.start);
                let holder = found.ok().map(|position| census.cells[position].clone());
                assert_eq!(holder, (!is_unused).then(|| range.clone()), "a cell's holder");
                taken += usize::from(!is_unused);
                let is_to_be_closed =
                    is_unused && chunk.closed_by != Guard::Absent && !chunk.is_retired;
                assert!(
                    !is_to_be_closed || system().is_closed(range.clone()),
                    "{range:x?} is open"
                );
                census.mappings.extend(is_unused.then_some(range));
            }
            let fresh = cell(chunk.fresh)..chunk.start + chunk.len();
            match chunk.closed_by {
                Guard::Absent => assert!(system().is_open(fresh.clone()), "fresh cells are closed"),
                _ => assert!(system().is_closed(fresh.clone()), "a closed chunk's cells are open"),
            }
            census.mappings.extend((!fresh.is_empty()).then_some(fresh));
        }
        Some(())
    });
    assert_eq!(taken, census.cells.len(), "a cell is neither loose nor in a chunk");
}
