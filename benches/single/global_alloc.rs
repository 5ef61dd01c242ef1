//! Single operations through `GlobalAlloc`, on slimguard and on the system allocator.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use slimguard::SlimGuard;
use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{ptr::NonNull, thread};

static SLIMGUARD: SlimGuard = SlimGuard::new();

/// A live block, which is freed when dropped.
struct Block<A: GlobalAlloc + 'static> {
    allocator: &'static A,
    start: NonNull<u8>,
    layout: Layout,
}

fn layout(size: usize) -> Layout {
    assert!(size > 0);
    Layout::from_size_align(size, 8).expect("a modest size")
}

/// `black_box` keeps the compiler from removing a call whose block is never used.
fn checked(start: *mut u8, layout: Layout) -> NonNull<u8> {
    NonNull::new(black_box(start)).unwrap_or_else(|| handle_alloc_error(layout))
}

impl<A: GlobalAlloc> Block<A> {
    fn new(allocator: &'static A, size: usize) -> Self {
        let layout = layout(size);
        // SAFETY: `layout` refuses a size of zero.
        Self { allocator, start: checked(unsafe { allocator.alloc(layout) }, layout), layout }
    }

    fn zeroed(allocator: &'static A, size: usize) -> Self {
        let layout = layout(size);
        // SAFETY: `layout` refuses a size of zero.
        let start = checked(unsafe { allocator.alloc_zeroed(layout) }, layout);
        Self { allocator, start, layout }
    }

    fn resize(&mut self, size: usize) {
        let new = layout(size);
        // SAFETY: the block is live with `self.layout`, and `layout` accepted the new size.
        let start = unsafe { self.allocator.realloc(self.start.as_ptr(), self.layout, size) };
        (self.start, self.layout) = (checked(start, new), new);
    }
}

impl<A: GlobalAlloc> Drop for Block<A> {
    fn drop(&mut self) {
        // SAFETY: the block is live, and came from this allocator with this layout.
        unsafe { self.allocator.dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Replaces one of a thousand blocks of mixed sizes, `steps` times.
fn churn<A: GlobalAlloc>(allocator: &'static A, steps: u64) {
    let mut blocks: Vec<Option<Block<A>>> = (0..1024).map(|_| None).collect();
    let mut random = 1_u64;
    for _ in 0..steps {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let size = 8 + (random >> 32) as usize % 504;
        blocks[(random >> 54) as usize] = Some(Block::new(allocator, size));
    }
}

fn suite<A: GlobalAlloc + Sync>(criterion: &mut Criterion, name: &str, allocator: &'static A) {
    let id = |parameter: usize| BenchmarkId::new(name, parameter);
    for size in [16, 256, 4096, 32 << 10, 256 << 10] {
        criterion.benchmark_group("pair").bench_function(id(size), |bencher| {
            bencher.iter(|| Block::new(allocator, size));
        });
    }
    for size in [256, 32 << 10] {
        criterion.benchmark_group("zeroed").bench_function(id(size), |bencher| {
            bencher.iter(|| Block::zeroed(allocator, size));
        });
    }
    for count in [1000, 100_000] {
        criterion.benchmark_group("fill_then_free").bench_function(id(count), |bencher| {
            bencher.iter(|| (0..count).map(|_| Block::new(allocator, 32)).collect::<Vec<_>>());
        });
    }
    for doublings in [8, 16] {
        criterion.benchmark_group("double_up_to").bench_function(id(16 << doublings), |bencher| {
            bencher.iter(|| {
                let mut block = Block::new(allocator, 16);
                (1..=doublings).for_each(|doubling| block.resize(16 << doubling));
            });
        });
    }
    for threads in [1, 2, 16] {
        criterion.benchmark_group("churn_on_threads").bench_function(id(threads), |bencher| {
            bencher.iter_custom(|steps| {
                let start = Instant::now();
                thread::scope(|scope| {
                    for _ in 0..threads {
                        scope.spawn(|| churn(allocator, steps));
                    }
                });
                start.elapsed()
            });
        });
    }
}

fn both(criterion: &mut Criterion) {
    suite(criterion, "system", &System);
    suite(criterion, "slimguard", &SLIMGUARD);
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = both
}
criterion_main!(benches);
