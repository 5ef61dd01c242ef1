//! One heap: its name and options, and where each request goes.

use super::arenas::{Arenas, MAX_ARENAS};
use super::bin::{Bin, Draw};
use super::large::LargeBlocks;
use super::ledger::Ledger;
use super::observer::{Handle, Inspector, Observer};
use super::shelf::{FixedOptions, HeapView};
use crate::block::Block;
use crate::logic::class::{
    self, CLASSES, FIRST_ROOMY, MAX_ALIGN, NARROW_CLASSES, NARROW_LIMIT, QUANTUM, ZERO_CLASS,
};
use crate::logic::pool::BATCH_BYTES;
use crate::logic::record;
use crate::mode::Mode;
use crate::options::{OptionError, Options};
use crate::sync::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::region::Owner;
use crate::sys::{self, AnyLock, Free, Lock, PackedVec, Random, store};

/// The longest name of a heap, in bytes.
pub(crate) const MAX_NAME: usize = 63;
/// A named heap has this many gates, and at most this many arenas.
pub(super) const GATES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Name {
    bytes: [u8; MAX_NAME],
    len: u8,
}

impl Name {
    pub(crate) const EMPTY: Self = Self { bytes: [0; MAX_NAME], len: 0 };

    pub(crate) fn new(name: &str) -> Option<Self> {
        let mut bytes = [0; MAX_NAME];
        bytes.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        Some(Self { bytes, len: name.len() as u8 })
    }

    pub(crate) fn as_str(&self) -> &str {
        self.bytes.get(..self.len.into()).and_then(|b| str::from_utf8(b).ok()).unwrap_or_default()
    }
}

pub(super) struct Settings {
    pub(super) name: Name,
    pub(super) options: Options,
    has_history: bool,
}

/// Copies of the options that calls read without a lock.
#[derive(Default)]
pub(super) struct Copies {
    pub(super) mode: AtomicU64,
    quarantine: AtomicUsize,
    pub(super) limit: AtomicUsize,
    pub(super) profile_interval: AtomicUsize,
    pub(super) isolate: AtomicU32,
    guard_interval: AtomicU32,
    overprovision: AtomicU32,
    arenas: AtomicU32,
    reuse_delay: AtomicU8,
    stack_depth: AtomicU8,
}

#[repr(align(64))]
pub(super) struct Gate(pub(super) Lock<()>);

/// It is never freed: a destroyed heap's state serves a later one.
#[repr(C)]
pub(crate) struct HeapState {
    pub(super) copies: Copies,
    /// Its place in the registry.
    pub(crate) id: u32,
    /// Odd while a named heap exists. It changes only while all gates are held.
    pub(super) generation: AtomicU32,
    pub(super) large: &'static LargeBlocks,
    /// For each tight class, the number plus one of the class that serves its sizes now, or zero.
    routes: [AtomicU8; FIRST_ROOMY],
    /// For each step of the sizes that are cached, the number plus one of its tight class, or zero.
    tight_classes: [AtomicU8; BATCH_BYTES / QUANTUM],
    /// For each tight class, an estimate of its use while it has a stand-in.
    demand: &'static [AtomicU32],
    /// For each class, and last for large blocks.
    class_faults: &'static [AtomicU32],
    pub(super) arenas: Arenas,
    pub(crate) ledger: Ledger,
    /// The bytes of live blocks, counted only while there is a limit.
    pub(super) charged: AtomicUsize,
    pub(crate) faults: AtomicU64,
    /// A call on a named heap holds one, and destroying it holds all.
    pub(super) gates: [Gate; GATES],
    pub(super) settings: Lock<Option<Settings>>,
}

/// Where a small request goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) class: usize,
    /// The tight class of its size, or `class` if there is none.
    pub(super) tight: usize,
}

/// Wide sizes that take the same multiple of 16 bytes with their canaries have one tight class.
#[inline(always)]
fn size_step(size: usize) -> usize {
    (size + class::CANARY_BYTES - 1) / QUANTUM
}

impl HeapState {
    pub(super) fn new(id: u32, large: &'static LargeBlocks) -> Option<&'static Self> {
        let (demand, class_faults) =
            store::keep_zeroed(FIRST_ROOMY + CLASSES + 1)?.split_at(FIRST_ROOMY);
        store::keep(|| Self {
            copies: Copies::default(),
            id,
            generation: AtomicU32::new(0),
            large,
            routes: [const { AtomicU8::new(0) }; FIRST_ROOMY],
            tight_classes: [const { AtomicU8::new(0) }; BATCH_BYTES / QUANTUM],
            demand,
            class_faults,
            arenas: Arenas::new(),
            ledger: Ledger::default(),
            charged: AtomicUsize::new(0),
            faults: AtomicU64::new(0),
            gates: [const { Gate(Lock::new(())) }; GATES],
            settings: Lock::new(None),
        })
    }

    /// Sets up a heap that has no bins. `cpus` is the number of arenas unless the options give one.
    pub(super) fn open(&self, name: Name, options: &Options, cpus: usize) {
        let most = if self.id == 0 { MAX_ARENAS } else { GATES };
        let arenas = if options.arenas == 0 { cpus } else { options.arenas as usize };
        self.copies.arenas.store(arenas.clamp(1, most) as u32, Relaxed);
        self.copies.guard_interval.store(options.guard_interval, Relaxed);
        self.copies.overprovision.store(options.overprovision, Relaxed);
        self.copies.reuse_delay.store(options.reuse_delay, Relaxed);
        if self.faults.swap(0, Relaxed) != 0 {
            self.class_faults.iter().for_each(|count| count.store(0, Relaxed));
        }
        self.forget_routes();
        let mut settings = self.settings.lock();
        self.apply(settings.insert(Settings { name, options: *options, has_history: false }));
    }

    fn apply(&self, settings: &mut Settings) {
        let (options, copies) = (&settings.options, &self.copies);
        settings.has_history |= Mode::wants_history(options);
        copies.quarantine.store(options.quarantine, Relaxed);
        copies.limit.store(options.limit, Relaxed);
        copies.profile_interval.store(options.profile_interval, Relaxed);
        copies.isolate.store(options.isolate, Relaxed);
        copies.stack_depth.store(options.stack_depth, Relaxed);
        copies.mode.store(Mode::new(options, settings.has_history, sys::has_aes()).0, Relaxed);
        Inspector::configured(options);
    }

    /// Replaces the options with what `change` makes of them, all or nothing.
    pub(crate) fn change_options(
        &self,
        change: impl FnOnce(&Options) -> Result<Options, OptionError>,
    ) -> Result<(), OptionError> {
        let mut settings = self.settings.lock();
        let Some(settings) = settings.as_mut() else { return Ok(()) };
        let new = change(&settings.options)?;
        settings.options.check_change(&new)?;
        if new.limit != 0 && settings.options.limit == 0 {
            let mut live = 0;
            self.for_each_block(|block| live += block.size);
            self.charged.store(live, Relaxed);
        }
        settings.options = new;
        self.apply(settings);
        Ok(())
    }

    /// `None` means that a signal interrupted this thread while it held the settings.
    pub(super) fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> Option<T> {
        self.settings.lock_unless_held()?.as_ref().map(read)
    }

    pub(crate) fn options(&self) -> Options {
        self.with_settings(|settings| settings.options).unwrap_or_default()
    }

    /// Waits for nothing, as a handler of `SIGSEGV` must not.
    pub(crate) fn name_if_unlocked(&self) -> Name {
        self.settings
            .try_lock()
            .and_then(|settings| Some(settings.as_ref()?.name))
            .unwrap_or(Name::EMPTY)
    }

    pub(crate) fn name(&self) -> Name {
        self.with_settings(|settings| settings.name).unwrap_or(Name::EMPTY)
    }

    /// The heap that has this state now, which may have been destroyed.
    pub(crate) fn handle(&self) -> Handle {
        Handle(u64::from(self.generation.load(Relaxed)) << 32 | u64::from(self.id))
    }

    #[inline(always)]
    pub(crate) fn mode(&self) -> Mode {
        Mode(self.copies.mode.load(Relaxed)).general()
    }

    pub(super) fn arena_count(&self) -> usize {
        (self.copies.arenas.load(Relaxed) as usize).max(1)
    }

    pub(crate) fn stack_depth(&self) -> u8 {
        self.copies.stack_depth.load(Relaxed)
    }

    /// The bytes of freed large blocks' pages that are kept for later ones, in any heap.
    pub(crate) fn stock_bytes(&self) -> usize {
        self.large.stock_bytes()
    }

    /// The count of faults in a class, or with `None`, in large blocks.
    pub(crate) fn faults_in(&self, class: Option<usize>) -> Option<&AtomicU32> {
        self.class_faults.get(class.unwrap_or(CLASSES))
    }

    pub(super) fn for_each_lock(&self, visit: &mut dyn FnMut(&dyn AnyLock)) {
        self.gates.iter().for_each(|gate| visit(&gate.0));
        visit(&self.settings);
        self.arenas.for_each_lock(visit);
    }

    #[inline(always)]
    pub(super) fn view(&self) -> HeapView<'_> {
        HeapView {
            ledger: &self.ledger,
            mode: self.mode(),
            quarantine: self.copies.quarantine.load(Relaxed),
        }
    }

    #[inline(always)]
    pub(super) fn with_bin<T>(
        &self,
        arena: usize,
        class: usize,
        work: impl FnOnce(&mut Bin, HeapView) -> T,
    ) -> Option<T> {
        self.arenas.with_bin((arena, class), self.view(), || self.new_bin(arena, class), work)
    }

    #[cold]
    fn new_bin(&self, arena: usize, class: usize) -> Bin {
        let options = FixedOptions {
            entropy: self.mode().entropy(),
            reuse_delay: self.copies.reuse_delay.load(Relaxed).into(),
            guard_interval: self.copies.guard_interval.load(Relaxed) as usize,
            overprovision: self.copies.overprovision.load(Relaxed) as usize,
        };
        Bin::new(Owner { heap: self.id, arena, class }, options, self.view())
    }

    /// Returns free slots of one class to the arenas that they came from, except those of `kept`.
    pub(super) fn put_back(
        &self,
        class: usize,
        slots: &mut PackedVec<Free>,
        kept: Option<usize>,
        random: &mut Random,
    ) {
        let arena_of = |slot: &Free| slot.region().arena();
        while let Some(arena) = slots.iter().map(arena_of).find(|&arena| Some(arena) != kept) {
            let is_mixed = slots.iter().any(|slot| arena_of(slot) != arena);
            let others = if is_mixed { slots.partition(|slot| arena_of(slot) != arena) } else { 0 };
            self.with_bin(arena, class, |bin, heap| bin.put(slots, others, heap, random));
            // Any that are left are of a bin that a signal interrupted.
            slots.drain_from(others, Free::retire);
        }
    }

    /// Returns one slot to its bin, which keeps it from being drawn next.
    pub(super) fn put_one(&self, slot: Free, random: &mut Random) {
        let Owner { arena, class, .. } = slot.region().owner();
        self.with_bin(arena, class, |bin, heap| bin.put_one(slot, heap, random));
    }

    /// Visits each bin of a class, or of all, under its lock.
    pub(crate) fn for_each_bin(&self, class: Option<usize>, mut visit: impl FnMut(&mut Bin)) {
        match class {
            Some(class) => self.arenas.cells_of(class).for_each(|cell| _ = cell.visit(&mut visit)),
            None => self.arenas.cells().for_each(|cell| _ = cell.visit(&mut visit)),
        }
    }

    /// Visits the blocks that are live, or claimed by a call. `visit` must not call the allocator.
    pub(crate) fn for_each_occupant(&self, mut visit: impl FnMut(&Block)) {
        let occupies = |block: &Block| block.is_live() || block.state == record::CLAIMED;
        self.for_each_bin(None, |bin| {
            bin.blocks().filter(occupies).for_each(|block| visit(&block))
        });
        let large = sys::large::entries().filter_map(|entry| entry.block());
        large
            .filter(|block| block.heap == self.id && occupies(block))
            .for_each(|block| visit(&block));
    }

    /// The same, for live blocks alone.
    pub(crate) fn for_each_block(&self, mut visit: impl FnMut(&Block)) {
        self.for_each_occupant(|block| {
            if block.is_live() {
                visit(block)
            }
        });
    }

    /// Where a request goes. `None` means large.
    #[inline(always)]
    pub(crate) fn route(&self, size: usize, align: usize, mode: Mode) -> Option<Route> {
        if mode.is_inline() {
            let class = match mode.is_narrow_only() {
                true => class::narrow_class(size, align),
                false => self.wide_class(size, mode)?,
            };
            return Some(Route { class, tight: class });
        }
        if size.wrapping_sub(1) < mode.large_threshold() - 1
            && align <= QUANTUM
            && let Some(tight) = class::tight_class(size, align, mode.entropy())
        {
            if let Some(known) =
                self.tight_classes.get(size_step(size)).filter(|_| size > NARROW_LIMIT)
                && known.load(Relaxed) != tight as u8 + 1
            {
                known.store(tight as u8 + 1, Relaxed);
            }
            let class = match self.routes.get(tight)?.load(Relaxed) {
                0 => self.route_to_stand_in(tight),
                number => usize::from(number) - 1,
            };
            let is_other_width =
                if class < NARROW_CLASSES { mode.is_wide_only() } else { mode.is_narrow_only() };
            return (!is_other_width).then_some(Route { class, tight });
        }
        let class = match size {
            _ if mode.is_narrow_only() => return None,
            0 if align <= QUANTUM => ZERO_CLASS,
            1.. if size < mode.large_threshold() && align <= MAX_ALIGN => {
                class::coarse_class(size, align, mode.entropy())
            }
            _ => return None,
        };
        Some(Route { class, tight: class })
    }

    /// What `route` has found for a size over [`NARROW_LIMIT`], if anything.
    #[inline(always)]
    fn wide_class(&self, size: usize, mode: Mode) -> Option<usize> {
        (NARROW_LIMIT < size && size < mode.large_threshold()).then_some(())?;
        let tight = self.tight_classes.get(size_step(size))?.load(Relaxed);
        usize::from(self.routes.get(usize::from(tight).checked_sub(1)?)?.load(Relaxed))
            .checked_sub(1)
    }

    #[cold]
    pub(super) fn route_to_stand_in(&self, tight: usize) -> usize {
        let class = class::stand_in(tight, self.mode().entropy());
        self.set_route(tight, class);
        class
    }

    pub(super) fn forget_routes(&self) {
        self.routes.iter().chain(&self.tight_classes).for_each(|route| route.store(0, Relaxed));
    }

    fn set_route(&self, tight: usize, class: usize) {
        if let (Some(route), Some(demand)) = (self.routes.get(tight), self.demand.get(tight)) {
            route.store(class as u8 + 1, Relaxed);
            demand.store(0, Relaxed);
        }
    }

    /// Moves a size to its tight class once that pays. A draw is put down to the size that caused
    /// it, which samples the sizes that share a stand-in.
    pub(super) fn note_draw(&self, Route { class, tight }: Route, draw: Draw, drawn: &[Free]) {
        let Some(demand) = self.demand.get(tight).filter(|_| class != tight) else { return };
        let (entropy, is_narrow) = (self.mode().entropy(), tight < NARROW_CLASSES);
        let seen = (demand.load(Relaxed) as usize + if is_narrow { draw.count } else { draw.rise })
            .min(1 << 30);
        demand.store(seen as u32, Relaxed);
        let pays = if is_narrow {
            // These pools are cheap and have the inline path, so frequent use is enough.
            seen >= (2 << entropy.bits).max(512)
        } else {
            let (own, roomy) = (class::slot_size(tight), class::slot_size(class));
            // Moving early strands less in the stand-in. Long slots waste only addresses there.
            let weight = if own <= 8 << 10 { 8 } else { 1 };
            let waiting = (1 << class::pool_bits(tight, entropy)).max((32 << 10) / own);
            weight * seen * roomy.saturating_sub(own) >= 2 * own * waiting
        };
        if pays {
            self.set_route(tight, tight);
            self.verify_stranded(class, drawn);
        }
    }

    /// A stand-in that has lost a size may never hand out its waiting slots, so they are verified now.
    #[cold]
    fn verify_stranded(&self, class: usize, drawn: &[Free]) {
        let mode = self.mode();
        let is_written = |slot: &Free| mode.verify() > 0 && !slot.is_unwritten(mode);
        let mut found = drawn.iter().any(is_written);
        self.for_each_bin(Some(class), |bin| found |= bin.waiting().any(is_written));
        self.ledger.suspects_damage.fetch_or(found, Relaxed);
    }
}
