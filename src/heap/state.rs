//! One heap: its name, its options and its bins.

use super::arenas::{Arenas, MAX_ARENAS};
use super::bin::Bin;
use super::large::LargeBlocks;
use super::ledger::Ledger;
use super::observer::{Handle, Inspector, Observer};
use super::region_list::RegionList;
use super::remote;
use super::shared_options::SharedOptions;
use crate::beacon::FAULT_KINDS;
use crate::block::Block;
use crate::logic::class::{CLASSES, FIRST_ROOMY};
use crate::logic::record;
use crate::mode::Mode;
use crate::options::{Id, OptionError, Options};
use crate::sync::{AtomicU8, AtomicU32, AtomicUsize, Relaxed};
use crate::sys::region::Owner;
use crate::sys::{self, AnyLock, Free, Lock, Random, SlotList, store, threads};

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

/// Makes new options out of those in force.
pub(crate) type Change<'a> = &'a dyn Fn(&Options) -> Result<Options, OptionError>;

pub(super) struct Settings {
    pub(super) options: Options,
    has_history: bool,
}

#[repr(align(64))]
pub(super) struct Gate(pub(super) Lock<()>);

/// It is never freed: a destroyed heap's state serves a later one.
#[repr(C)]
pub(crate) struct HeapState {
    pub(super) options: SharedOptions,
    /// Its place in the registry.
    pub(crate) id: u32,
    /// Odd while a named heap exists. It changes only while all gates are held.
    pub(super) generation: AtomicU32,
    pub(super) large: &'static LargeBlocks,
    /// For each tight class, the number plus one of the class that serves its sizes now, or zero.
    pub(super) routes: [AtomicU8; FIRST_ROOMY],
    /// For each tight class, an estimate of its use while it has a stand-in.
    pub(super) demand: [AtomicU32; FIRST_ROOMY],
    /// The count of faults in each class, and last of those in large blocks.
    class_faults: [AtomicU32; CLASSES + 1],
    pub(super) arenas: Arenas,
    arena_count: AtomicUsize,
    pub(crate) ledger: Ledger,
    /// The bytes of live blocks, counted only while there is a limit.
    pub(super) charged: AtomicUsize,
    /// The count of each kind of fault.
    pub(super) faults: [AtomicUsize; FAULT_KINDS.len()],
    /// The bytes of a [`Name`], and their length. They change only while the heap doesn't exist.
    pub(super) name: [AtomicU8; MAX_NAME + 1],
    /// A call on a named heap holds one, and destroying it holds all.
    pub(super) gates: [Gate; GATES],
    pub(super) settings: Lock<Option<Settings>>,
}

impl HeapState {
    pub(super) fn new(id: u32, large: &'static LargeBlocks) -> Option<&'static Self> {
        store::keep(|| Self {
            options: SharedOptions::new(),
            id,
            generation: AtomicU32::new(0),
            large,
            routes: [const { AtomicU8::new(0) }; FIRST_ROOMY],
            demand: [const { AtomicU32::new(0) }; FIRST_ROOMY],
            class_faults: [const { AtomicU32::new(0) }; CLASSES + 1],
            arenas: Arenas::new(),
            arena_count: AtomicUsize::new(1),
            ledger: Ledger::default(),
            charged: AtomicUsize::new(0),
            faults: [const { AtomicUsize::new(0) }; FAULT_KINDS.len()],
            name: [const { AtomicU8::new(0) }; MAX_NAME + 1],
            gates: [const { Gate(Lock::new(())) }; GATES],
            settings: Lock::new(None),
        })
    }

    /// Sets up a heap that has no bins. `cpus` is the number of arenas unless the options give one.
    pub(super) fn open(&self, name: Name, options: &Options, cpus: usize) {
        let most = if self.id == 0 { MAX_ARENAS } else { GATES };
        let arenas = if options.arenas == 0 { cpus } else { options.arenas as usize };
        self.arena_count.store(arenas.clamp(1, most), Relaxed);
        self.name
            .iter()
            .zip(name.bytes.into_iter().chain([name.len]))
            .for_each(|(to, byte)| to.store(byte, Relaxed));
        self.ledger.guards_skipped.store(0, Relaxed);
        if self.faults() != 0 {
            self.faults.iter().for_each(|count| count.store(0, Relaxed));
            self.class_faults.iter().for_each(|count| count.store(0, Relaxed));
        }
        self.forget_routes();
        let mut settings = self.settings.lock();
        self.apply(settings.insert(Settings { options: *options, has_history: false }));
    }

    fn apply(&self, Settings { options, has_history, .. }: &mut Settings) {
        *has_history |= Mode::wants_history(options);
        if options.isolate != 0 {
            self.large.isolation.prepare();
        }
        // A sampling that the command asks for changes no option that the program can see.
        let mean = Some(remote::SAMPLING.load(Relaxed))
            .filter(|&mean| mean != 0 && !options.profile && !options.lock);
        let mode = Mode::new(
            &options.with_profile(options.profile || mean.is_some()),
            *has_history,
            sys::roots::has_aes(),
        );
        self.options
            .set(&options.with_profile_interval(mean.unwrap_or(options.profile_interval)), mode);
        Inspector::configured(options);
    }

    /// Replaces the options with what `change` makes of them, all or nothing.
    pub(crate) fn change_options(&self, change: Change) -> Result<(), OptionError> {
        let (mut held, old_mode) = (self.settings.lock(), self.mode());
        let Some(settings) = held.as_mut() else { return Ok(()) };
        let new = change(&settings.options)?;
        settings.options.check_change(&new)?;
        if new.limit != 0 && settings.options.limit == 0 {
            let mut live = 0;
            self.for_each_block(|block| live += block.size);
            self.charged.store(live, Relaxed);
        }
        settings.options = new;
        self.apply(settings);
        let has_new_mode = self.mode() != old_mode;
        drop(held);
        // Each thread has a copy of the default heap's mode.
        if self.id == 0 && has_new_mode {
            threads::recall_caches(None);
        }
        Ok(())
    }

    /// `None` means that a signal interrupted this thread while it held the settings.
    pub(super) fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> Option<T> {
        self.settings.lock_unless_held()?.as_ref().map(read)
    }

    pub(crate) fn options(&self) -> Options {
        self.with_settings(|settings| settings.options).unwrap_or_default()
    }

    pub(crate) fn name(&self) -> Name {
        let [bytes @ .., len] = self.name.each_ref().map(|byte| byte.load(Relaxed));
        Name { bytes, len }
    }

    pub(crate) fn faults(&self) -> usize {
        self.faults.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The heap that has this state now, which may have been destroyed.
    pub(crate) fn handle(&self) -> Handle {
        Handle(u64::from(self.generation.load(Relaxed)) << 32 | u64::from(self.id))
    }

    pub(crate) fn mode(&self) -> Mode {
        self.options.mode()
    }

    pub(super) fn arena_count(&self) -> usize {
        self.arena_count.load(Relaxed)
    }

    pub(crate) fn stack_depth(&self) -> u8 {
        self.options.get(Id::stack_depth) as u8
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

    /// Runs `work` on a bin under its lock. `None` means that there is no memory to make the bin,
    /// or that a signal interrupted this thread inside it.
    pub(super) fn with_bin<T>(
        &'static self,
        (arena, class): (usize, usize),
        work: impl FnOnce(&mut Bin) -> T,
    ) -> Option<T> {
        let mut bin = self.arenas.lock(arena, class)?;
        if bin.is_none() {
            self.make_bin(&mut bin, arena, class);
        }
        bin.as_mut().map(work)
    }

    #[cold]
    fn make_bin(&'static self, bin: &mut Option<Bin>, arena: usize, class: usize) {
        let owner = Owner { heap: self.id, arena, class };
        let regions = |random| RegionList::new(owner, &self.options, &self.ledger, random);
        *bin = Random::new().map(regions).and_then(Bin::new);
    }

    /// Returns the slots from `kept` on, which are of one class, to the arenas that they came from.
    pub(super) fn put_back(&'static self, slots: &mut SlotList, kept: usize) {
        while slots.len() > kept
            && let Some(Owner { arena, class, .. }) = slots.last_owner()
        {
            let is_mixed = self.arenas.is_spread(class);
            let from = if is_mixed { slots.gather(arena, true) } else { 0 };
            self.with_bin((arena, class), |bin| bin.put(slots, from));
            // Any that are left are of a bin that a signal interrupted.
            (from..slots.len()).filter_map(|_| slots.pop()).for_each(Free::retire);
        }
    }

    /// Returns one slot to its bin, which keeps it from being drawn next.
    pub(super) fn put_one(&'static self, slot: Free, owner: Owner) {
        self.with_bin((owner.arena, owner.class), |bin| bin.put_one(slot));
    }

    /// Visits each bin of a class, or of all, under its lock.
    pub(crate) fn for_each_bin(&self, class: Option<usize>, mut visit: impl FnMut(&mut Bin)) {
        // A signal may have interrupted this thread inside one.
        let bins = self.arenas.cells(class).filter_map(Lock::lock_unless_held);
        bins.for_each(|mut bin| bin.iter_mut().for_each(&mut visit));
    }

    /// Visits the blocks that are live, or claimed by a call. `visit` must not call the allocator.
    pub(crate) fn for_each_occupant(&self, mut visit: impl FnMut(&Block)) {
        let occupies = |block: &Block| block.is_live() || block.state == record::CLAIMED;
        self.for_each_bin(None, |bin| bin.blocks().filter(occupies).for_each(|one| visit(&one)));
        let large = sys::large::entries().filter_map(|entry| entry.block()).filter(occupies);
        large.filter(|block| block.heap == self.id).for_each(|block| visit(&block));
    }

    /// Visits the live blocks. `visit` must not call the allocator.
    pub(crate) fn for_each_block(&self, mut visit: impl FnMut(&Block)) {
        self.for_each_occupant(|block| _ = block.is_live().then(|| visit(block)));
    }
}
