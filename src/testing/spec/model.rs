//! What callers may rely on. Each step calls the real allocator and asserts what must come of it.
//!
//! - A block is aligned, accessible, disjoint from all others, and keeps its contents.
//! - A zeroed block is zero, and a freed one is wiped or inaccessible. So no block shows another's
//!   contents or a canary, even where it grows, unless its own heap has had `wipe` off.
//! - A request fails only if it is impossible, over the limit, or the system failed meanwhile.
//!   A failure leaves every block as it was.
//! - Queries know each block's exact size and heap.
//! - No fault is reported without misuse.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;
use std::collections::BTreeMap;
use std::vec::Vec;

use super::misuse::{self, Harm};
use super::script::{HEAPS, Script, Size, Step};
use super::system::{self, LONGEST_MAPPING, Mark, system};
use super::{audit, contents, isolate};
use crate::call::{Call, Function};
use crate::heap::{PointerArgument, Request, calls};
use crate::sys::Untrusted;
use crate::sys::audit::say_if_alone;
use crate::{Heap, Options, SlimGuard, query, raw};

/// Bounds on one step's blocks, and on all, which keep a case short.
const MOST_BYTES_IN_A_STEP: usize = 3 << 20;
const MOST_BLOCKS: usize = 10_000;
const WORK_OF_A_MAPPING_CALL: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Live {
    pub(super) size: usize,
    pub(super) heap: usize,
    pub(super) function: Function,
    /// Decides its contents.
    tag: usize,
}

#[derive(Clone, Copy)]
pub(super) struct KnownHeap {
    pub(super) handle: u64,
    pub(super) options: Options,
    /// The sum of its blocks' sizes.
    bytes: usize,
    /// Whether anything was left in its freed memory, by `wipe=off` or by a stray write.
    pub(super) has_litter: bool,
}

impl KnownHeap {
    pub(super) fn new(handle: u64, options: Options) -> Self {
        Self { handle, options, bytes: 0, has_litter: !options.wipe }
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) heaps: [Option<KnownHeap>; HEAPS],
    pub(super) blocks: BTreeMap<usize, Live>,
    /// The addresses of live blocks, and of freed ones, oldest first.
    pub(super) order: Vec<usize>,
    pub(super) freed: Vec<usize>,
    pub(super) destroyed: Option<u64>,
    pub(super) harm: Harm,
    /// The running thread's current heap.
    pub(super) current: usize,
    /// The threads that wait for the running one.
    waiting: usize,
    tags: usize,
    /// The work that the script may do, if that is limited, and what its blocks and audits have
    /// cost so far. The unit is about the cost of a short block.
    most_work: Option<usize>,
    pub(super) work: Cell<usize>,
}

pub(super) fn run(script: &Script, most_work: Option<usize>) {
    system::boot(script.machine);
    // A failure at the head of a script hits the allocator's start.
    if let Some(&Step::Fail { spared, count }) = script.steps.first() {
        system().fail(spared, count);
    }
    let mut model = Model { most_work, ..Model::start(&script.options) };
    model.play(&script.steps);
    model.quiet_spell(usize::from(script.machine.seed & 4) * 10);
    model.finish();
}

pub(super) fn parse(text: &str) -> Options {
    let text = std::format!(
        "{text},on_fault=report,explain_segv=off,environment=off,report_limit=1,profile_file="
    );
    Options::new().parse(&text).unwrap()
}

pub(super) fn layout(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(size, align).ok()
}

impl Model {
    /// Starts the allocator, on a system that has just booted.
    pub(super) fn start(options: &str) -> Self {
        say_if_alone(system::machine().tells_if_alone);
        crate::sys::audit::start_budget();
        misuse::listen();
        let (mut model, options) = (Self::default(), parse(options));
        loop {
            let failures = system().failures;
            if crate::heap::process::start(Some(&options)).is_some() {
                break;
            }
            assert!(system().failures > failures, "the start failed for no reason");
        }
        model.heaps[0] = Some(KnownHeap::new(0, options));
        model
    }

    pub(super) fn play(&mut self, mut steps: &[Step]) {
        while let Some(step) = steps.split_off_first().filter(|_| !self.has_spent(4)) {
            isolate::shared().step.fetch_add(1, Relaxed);
            match *step {
                Step::Thread { steps: count } => {
                    self.in_thread(steps.split_off(..count.min(steps.len())).unwrap());
                }
                _ => self.step(step),
            }
        }
    }

    /// Whether so many quarters of the work that is allowed are done.
    fn has_spent(&self, quarters: usize) -> bool {
        let done = || self.work.get() + WORK_OF_A_MAPPING_CALL * system().calls;
        self.most_work.is_some_and(|most| 4 * done() > quarters * most)
    }

    /// Frees everything, and checks that the heap is then empty and still works.
    pub(super) fn finish(&mut self) {
        system().fail(0, 0);
        audit::audit(self);
        for heap in 0..HEAPS {
            if self.heaps[heap].is_some() {
                self.check(heap);
            }
        }
        while let Some(block) = self.block(0) {
            self.free(block, false);
        }
        raw::trim();
        audit::audit(self);
        (1..HEAPS).for_each(|heap| self.clear(heap, true));
        self.allocate(None, Function::Calloc, 40, 16);
        self.expect_no_other_fault();
        audit::audit(self);
    }

    pub(super) fn step(&mut self, step: &Step) {
        match *step {
            Step::Allocate { heap, function, size, align, count } => {
                let count = count.min(1 + MOST_BYTES_IN_A_STEP / size.max(align));
                for _ in 0..count.min(MOST_BLOCKS.saturating_sub(self.blocks.len())) {
                    self.allocate(heap.map(|heap| self.existing(heap)), function, size, align);
                    if self.has_spent(2) {
                        break;
                    }
                }
            }
            Step::Free { block, count, gap, is_rust } => {
                for done in 0..count {
                    self.block(block + done * gap).inspect(|&block| self.free(block, is_rust));
                }
            }
            Step::Reallocate { block, size, align, is_rust } => {
                self.block(block).inspect(|&block| self.reallocate(block, size, align, is_rust));
            }
            Step::Create { heap, ref options } => self.create(heap, options),
            Step::Configure { heap, ref options } => self.configure(self.existing(heap), options),
            Step::Reset { heap } => self.clear(heap, false),
            Step::Destroy { heap } => self.clear(heap, true),
            Step::MakeCurrent { heap } => self.make_current(self.existing(heap)),
            Step::Trim { heap } => _ = self.heap(self.existing(heap)).trim(),
            Step::Check { heap } => self.check(self.existing(heap)),
            Step::CheckAsAtExit { heap } => self.check_as_at_exit(self.existing(heap)),
            Step::Wait { milliseconds } => system::let_time_pass(milliseconds),
            Step::Quiet { size } => self.quiet_spell(size),
            Step::Contend { heap } => {
                crate::heap::audit::contend_for_all(self.known(self.existing(heap)).handle as u32);
            }
            Step::Audit => _ = audit::audit(self),
            Step::Fork if self.waiting == 0 => self.fork(),
            Step::Fork | Step::Thread { .. } => {}
            Step::Fail { spared, count } => system().fail(spared, count),
            Step::Mark { block, mark, part } => self.mark(block, mark, part),
            Step::LockAll { future } => self.lock_all(future),
            Step::Misuse(misuse) => self.misuse(misuse),
        }
        self.expect_no_other_fault();
        self.harm.expect_evidence_kept();
    }

    /// One thread runs at a time; the loom models cover those that overlap.
    fn in_thread(&mut self, steps: &[Step]) {
        // Its current heap may be destroyed meanwhile.
        self.make_current(0);
        say_if_alone(false);
        self.waiting += 1;
        std::thread::scope(|scope| scope.spawn(|| self.play(steps)).join().unwrap());
        self.waiting -= 1;
        self.current = 0;
    }

    pub(super) fn block(&self, back: usize) -> Option<usize> {
        self.order.iter().rev().nth(back.checked_rem(self.order.len())?).copied()
    }

    fn existing(&self, heap: usize) -> usize {
        if self.heaps[heap].is_some() { heap } else { 0 }
    }

    pub(super) fn known(&mut self, heap: usize) -> &mut KnownHeap {
        self.heaps[heap].as_mut().unwrap()
    }

    pub(super) fn heap(&self, heap: usize) -> ManuallyDrop<Heap> {
        // SAFETY: the model owns the heaps, and forgets their blocks when it clears one.
        unsafe { raw::from_handle(self.heaps[heap].unwrap().handle) }
    }

    pub(super) fn allocate(
        &mut self,
        heap: Option<usize>,
        function: Function,
        size: usize,
        align: usize,
    ) {
        let (owner, failures) = (heap.unwrap_or(self.current), system().failures);
        let (call, global) = (Call { function, caller: 0 }, SlimGuard::new());
        let address = |block: Option<core::ptr::NonNull<u8>>| block.map_or(0, |b| b.addr().get());
        let block = match (heap, function, layout(size, align).filter(|_| size != 0)) {
            // SAFETY: the size is not zero.
            (None, Function::RustAlloc, Some(layout)) => (unsafe { global.alloc(layout) }) as usize,
            (None, Function::RustAllocZeroed, Some(layout)) => {
                // SAFETY: the size is not zero.
                (unsafe { global.alloc_zeroed(layout) }) as usize
            }
            (None, ..) => allocate(size, align, call) as usize,
            (_, Function::RustAlloc, Some(layout)) => address(self.heap(owner).allocate(layout)),
            (_, Function::RustAllocZeroed, Some(layout)) => {
                address(self.heap(owner).allocate_zeroed(layout))
            }
            _ => raw::allocate_in(self.known(owner).handle, size, align, call) as usize,
        };
        self.take_damage_reports();
        if self.judge(block, owner, size, size, failures) {
            self.admit(block, align, Live { size, heap: owner, function, tag: 0 });
            self.expect_no_marks(block..block + size);
            self.expect_end_at_guard(block, align);
            assert!(!function.zeroes() || contents::is_blank(block, size), "not zeroed");
            self.expect_no_stray_write(block, size);
            self.expect_no_litter(owner, block..block + size, !audit::is_small(block));
            self.fill(block);
        }
    }

    /// Whether a request succeeded, after checking that it was right to, or not to.
    fn judge(
        &mut self,
        block: usize,
        heap: usize,
        size: usize,
        growth: usize,
        failures: usize,
    ) -> bool {
        let KnownHeap { options, bytes, .. } = *self.known(heap);
        let is_over =
            options.limit != 0 && growth != 0 && bytes.saturating_add(growth) > options.limit;
        if is_over || size >= LONGEST_MAPPING {
            assert_eq!(block, 0, "a request that had to be refused was met");
        } else {
            assert!(block != 0 || system().failures > failures, "a request failed for no reason");
        }
        block != 0
    }

    fn admit(&mut self, block: usize, align: usize, live: Live) {
        let end = block + live.size.max(1);
        assert_eq!(block % align, 0, "misaligned");
        assert!(system().is_open(block..block + live.size), "inaccessible");
        if let Some((other, known)) = self.blocks.range(..end).next_back() {
            assert!(other + known.size.max(1) <= block, "{block:#x} overlaps {other:#x}");
        }
        if live.size == 0 && audit::guards_are_complete() {
            assert!(system().is_closed(block..end), "an empty block is accessible");
        }
        let found = query::block((end - 1) as *const u8).map(|b| (b.start.addr(), b.size, b.heap));
        assert_eq!(found, Some((block, live.size, self.heap(live.heap).id())));
        self.known(live.heap).bytes += live.size;
        self.blocks.insert(block, live);
        self.order.push(block);
        self.expect_exact_bounds(block);
    }

    /// A new mapping is blank in any heap.
    fn expect_no_litter(&mut self, heap: usize, new: core::ops::Range<usize>, is_mapping: bool) {
        let KnownHeap { has_litter, options, .. } = *self.known(heap);
        let is_excused = has_litter && !is_mapping || options.junk;
        assert!(is_excused || contents::is_blank(new.start, new.len()), "old contents show");
    }

    fn fill(&mut self, block: usize) {
        self.tags += 1;
        *self.work.get_mut() += 1 + self.blocks[&block].size.min(20 << 10) / 2048;
        let live = self.blocks.get_mut(&block).unwrap();
        live.tag = self.tags;
        contents::fill(block, live.size, live.tag);
    }

    pub(super) fn expect_contents(&self, block: usize) {
        let Live { size, tag, .. } = self.blocks[&block];
        assert!(system().is_open(block..block + size), "{block:#x} became inaccessible");
        let is_hidden = system().marked(Mark::Hidden).meets(block..block + size);
        assert!(
            is_hidden || contents::are_kept(block, size, tag, size),
            "{block:#x} lost its contents"
        );
    }

    pub(super) fn forget(&mut self, block: usize) {
        let live = self.blocks.remove(&block).unwrap();
        self.known(live.heap).bytes -= live.size;
        self.order.remove(self.order.iter().rposition(|&other| other == block).unwrap());
        self.freed.push(block);
    }

    pub(super) fn free(&mut self, block: usize, is_rust: bool) {
        self.expect_contents(block);
        let (Live { size, heap, function, .. }, is_small) =
            (self.blocks[&block], audit::is_small(block));
        // SAFETY: the block is live, and the model forgets it.
        unsafe {
            match misuse::freeing(function) {
                Function::Free if is_rust => {
                    SlimGuard::new().dealloc(block as _, layout(size, 1).unwrap())
                }
                function => free(block as _, is_rust.then_some(size), Call { function, caller: 0 }),
            }
        }
        self.expect_damage_reported(block);
        self.forget(block);
        assert!(!query::can_free(block as *const u8), "still live after its free");
        self.expect_room(block);
        if system().is_open(block..block + size.max(1)) {
            assert!(is_small || !audit::guards_are_complete(), "not sealed");
            assert!(
                !is_small || !self.known(heap).options.wipe || contents::is_blank(block, size),
                "not wiped"
            );
        }
    }

    fn reallocate(&mut self, block: usize, size: Size, align: usize, is_rust: bool) {
        let (old, failures) = (self.blocks[&block], system().failures);
        if self.known(old.heap).options.check_delete
            && misuse::freeing(old.function) != Function::Free
        {
            return;
        }
        let size = match size {
            Size::Exactly(size) => size,
            Size::ChangedBy(change) => old.size.saturating_add_signed(change),
        };
        self.allow_resize(block);
        self.expect_contents(block);
        // SAFETY: the block is live, and the model forgets it if the call succeeds.
        let new = unsafe {
            match layout(size, align).filter(|_| is_rust && size != 0) {
                Some(_) => {
                    SlimGuard::new().realloc(block as _, layout(old.size, align).unwrap(), size)
                }
                None => raw::reallocate(
                    block as _,
                    size,
                    align,
                    Call { function: Function::Realloc, caller: 0 },
                ),
            }
        } as usize;
        self.expect_damage_reported(block);
        if !self.judge(new, old.heap, size, size.saturating_sub(old.size), failures) {
            assert_eq!(raw::usable_size(block as _), old.size, "a failure changed the block");
            return self.expect_contents(block);
        }
        self.forget(block);
        self.harm.forget(block);
        assert!(
            new == block || !query::can_free(block as *const u8),
            "the old block is still live"
        );
        self.admit(new, align, Live { size, function: Function::Realloc, ..old });
        self.settle_marks(new, if new == block { old.size.min(size) } else { 0 });
        assert!(contents::are_kept(new, old.size, old.tag, size), "realloc lost the contents");
        self.expect_no_litter(old.heap, new + old.size.min(size)..new + size, false);
        self.harm.cover(new..new + size);
        self.fill(new);
    }
}

fn allocate(size: usize, align: usize, call: Call) -> *mut u8 {
    calls::allocate(Request { size, align }, call, raw::C_OPTIONS)
}

/// # Safety
/// As for [`Untrusted::new`].
pub(super) unsafe fn free(block: *mut u8, size: Option<usize>, call: Call) {
    // SAFETY: as the caller promised.
    calls::free(PointerArgument::new(unsafe { Untrusted::new(block) }, size), call, raw::C_OPTIONS);
}
