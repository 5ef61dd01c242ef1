//! Which block a fault is put down to.

use super::{block_meant, region_at};
use crate::FaultKind;
use crate::heap::process;
use crate::heap::tests::*;
use crate::sys::page_size;

#[test]
fn a_range_is_put_down_to_the_block_that_it_was_meant_for() {
    with_heap("preset=fast,full_pools=on", |_| {
        let blocks = allocate_many(900, 4);
        let ([a, b, c, d], slot) = (blocks[..].try_into().unwrap(), blocks[1] - blocks[0]);
        assert!(slot > 920 && c == b + slot && d == c + slot);
        free(c);
        let meant = |start, len| block_meant(start, len).map(|block| block.address);
        assert_eq!([meant(a + 8, 5000), meant(a + 900, 5000)], [Some(a); 2]);
        // Between two live blocks: the one that it runs into, or else the nearer.
        assert_eq!([meant(a + 901, 5000), meant(b - 8, 1)], [Some(b); 2]);
        assert_eq!([meant(a + 901, 1), meant(a + 901, b - a - 901)], [Some(a); 2]);
        // In a freed block's slot: that block, unless it starts outside it and runs into a live one.
        assert_eq!([meant(c, 5000), meant(c + 904, 1)], [Some(c); 2]);
        assert_eq!(meant(d - 8, 16), Some(d));
        assert_eq!(meant(1 << 12, 16), None);
    });
}

#[test]
fn an_access_that_faults_is_explained_by_the_nearest_block() {
    with_heap("preset=fast,full_pools=on", |_| {
        let explain = |address| {
            let (fault, _) = process::get().unwrap().bad_access(address)?;
            Some((fault.kind, fault.offset))
        };
        let (first, long) = (allocate(900), allocate(MIB));
        let region = region_at(first).unwrap();
        let guard = region.start() + region.geometry.stride - page_size();
        let blocks = allocate_many(900, 2 * region.geometry.slots_per_slab);
        let last = blocks.into_iter().filter(|&block| block < guard).max().unwrap();
        assert_eq!(explain(guard), Some((FaultKind::GuardPage, Some((guard - last) as isize))));
        assert_eq!(explain(long + MIB), Some((FaultKind::GuardPage, Some(MIB as isize))));
        free(long);
        assert_eq!(explain(long + 7), Some((FaultKind::UseAfterFree, Some(7))));
        assert_eq!(explain(1 << 12), None);
    });
}
