//! When a class counts as contended.

use super::*;

#[test]
fn threads_share_the_first_arena_until_they_wait_often_within_a_second() {
    let arenas = Arenas::new();
    for (class, enough) in [(3, 4), (NARROW_CLASSES, 128)] {
        let cell = arenas.cell(0, class).unwrap();
        let wait = |times| (0..times).for_each(|_| drop(arenas.wait_for(cell, class).unwrap()));
        wait(enough - 1);
        arenas.forget_waits();
        wait(enough - 1);
        assert_eq!(arenas.choose(5, class), 0);
        wait(1);
        arenas.forget_waits();
        assert_eq!((arenas.choose(5, class), arenas.is_spread(class)), (5, false));
        drop(arenas.lock(5, class).unwrap());
        assert_eq!((arenas.cells(Some(class)).count(), arenas.is_spread(class)), (2, true));
    }
}
