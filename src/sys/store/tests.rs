//! Metadata mappings, the store and `MappedVec`.

use std::vec;
use std::vec::Vec;

use crate::os::probe::is_readable;
use crate::sys::{self, Link, MappedVec, PackedVec, SetOnce, metadata_bytes, page_size, store};
use crate::testing::support::{GuardedPages, alone, is_mapped, seeded};

#[test]
fn metadata_lies_between_guards_and_is_counted() {
    alone(|| {
        let page = page_size();
        let fenced = GuardedPages::new(page + 1);
        let (start, end) = (fenced.start(), fenced.start() + 2 * page);
        assert_eq!([start - 1, start, end - 1, end].map(is_readable), [false, true, true, false]);
        assert_eq!(metadata_bytes(), 4 * page);
        drop(fenced);
        assert!(metadata_bytes() == 0 && !is_mapped(start - page) && !is_mapped(end));
        assert!([usize::MAX, usize::MAX - page, 1 << 60].map(sys::map_metadata) == [None; 3]);
    });
}

#[test]
fn pieces_of_the_store_are_zeroed_aligned_disjoint_and_reused() {
    alone(|| {
        let (mut mapped, sizes) = (Vec::new(), (0..16).flat_map(|n| [1 << n, (1 << n) + 1]));
        for _ in 0..3 {
            let pieces: Vec<_> = sizes
                .clone()
                .cycle()
                .take(250)
                .zip(1u8..)
                .map(|(len, mark)| {
                    let piece = store::take(len).unwrap();
                    // SAFETY: the piece is ours until it is given back.
                    let bytes = unsafe { core::slice::from_raw_parts_mut(piece.as_ptr(), len) };
                    assert!(piece.addr().get().is_multiple_of(64) && *bytes == *vec![0; len]);
                    bytes.fill(mark);
                    (piece, bytes, mark)
                })
                .collect();
            for (piece, bytes, mark) in pieces {
                assert!(*bytes == *vec![mark; bytes.len()]);
                // SAFETY: it was taken above with this length.
                unsafe { store::give_back(piece, bytes.len()) };
            }
            mapped.push(metadata_bytes());
        }
        assert!(mapped[0] < 2 << 20 && mapped == [mapped[0]; 3], "{mapped:?}");
    });
}

#[test]
fn kept_values_and_links_hold_what_they_were_given() {
    let (value, link) = (store::keep(|| [7u64; 9]).unwrap(), Link::new());
    assert_eq!(link.get(), None);
    link.set(Some(value));
    assert_eq!(link.get(), Some(&[7; 9]));
    link.set(None);
    assert_eq!(link.get(), None);
    assert_eq!(store::keep_zeroed::<u32>(5000), Some(&[0; 5000][..]));
    assert_eq!(store::keep_zeroed::<u32>(usize::MAX / 2), None);
    let once = SetOnce::new();
    assert_eq!((once.get(), once.set(1), once.set(2), once.get()), (None, true, false, Some(&1)));
}

#[test]
fn a_mapped_vec_agrees_with_a_vec() {
    let (mut ours, mut model, random) = (PackedVec::new(), Vec::new(), seeded(8));
    for step in 0..8000u64 {
        match random.below(16) {
            0 => assert_eq!(ours.pop(), model.pop()),
            1 => {
                let len = (model.len() + 2).saturating_sub(random.below(6));
                ours.truncate(len);
                model.truncate(len);
            }
            2 => [&mut ours[..], &mut model[..]]
                .into_iter()
                .flat_map(<[_]>::last_mut)
                .for_each(|l| *l += 1),
            _ => {
                ours.push(step).unwrap();
                model.push(step);
            }
        }
        assert_eq!(ours.last(), model.last());
    }
    assert_eq!([usize::MAX, usize::MAX / 4, 1 << 57].map(|more| ours.reserve(more)), [None; 3]);
    assert!(*ours == *model && model.len() > 4096);
}

#[test]
fn a_mapped_vec_moves_rarely_never_after_a_reserve_and_gives_its_memory_back() {
    alone(|| {
        let (mut numbers, mut moves) = (MappedVec::<u64>::new(), 0);
        for _ in 0..100 {
            let before = numbers.as_ptr();
            numbers.reserve(1000).unwrap();
            let reserved = numbers.as_ptr();
            (0..1000).for_each(|number| numbers.push(number).unwrap());
            assert_eq!(numbers.as_ptr(), reserved);
            moves += usize::from(reserved != before);
        }
        assert!(moves < 10 && metadata_bytes() < 3 * size_of_val(&*numbers));
        drop(numbers);
        assert_eq!(metadata_bytes(), 0);
    });
}
