//! How the delays share their budget.

use crate::heap::tests::*;

#[test]
fn a_size_that_is_churned_alone_earns_a_longer_delay_and_loses_it_to_others() {
    with_heap("preset=fast", |heap| {
        let delayed = |size| waiting(heap, class_for(heap, size));
        churn(2000, 4000);
        assert_eq!(delayed(2000), 256);
        for _ in 0..4000 {
            [2000, 500, 700, 1200, 3000, 4000].into_iter().for_each(|size| drop(churn(size, 1)));
        }
        assert!((16..64).contains(&delayed(2000)), "{}", delayed(2000));
    });
}
