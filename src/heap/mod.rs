//! Heaps, and the threads that use them.
//!
//! Locks are taken in this order, and no fault is reported while one is held:
//!
//! 1. `process::START`
//! 2. `registry::REGISTRY`
//! 3. a named heap's gates
//! 4. a heap's `settings`
//! 5. a heap's `growth`
//! 6. one bin
//! 7. `examine::PINS`
//! 8. `large::LARGE`
//! 9. `placement::PLACEMENT`
//! 10. `random::ROOT`
//! 11. `store::STORE`

mod arena;
#[expect(unsafe_code, reason = "makes, fills and copies blocks")]
pub(crate) mod attempt;
#[cfg(any(test, fuzzing))]
#[expect(unsafe_code, reason = "reads the caches of waiting threads")]
pub(crate) mod audit;
#[expect(unsafe_code, reason = "keeps a thread's lists as raw cursors")]
mod cache;
#[expect(unsafe_code, reason = "reads every block's canaries")]
pub(crate) mod check;
#[cfg(test)]
#[expect(unsafe_code, reason = "makes blocks")]
mod exhaustive;
pub(crate) mod fast;
#[expect(unsafe_code, reason = "holds locks across a fork")]
pub(crate) mod fork;
pub(crate) mod general;
#[expect(unsafe_code, reason = "registers a destructor")]
pub(crate) mod process;
#[expect(unsafe_code, reason = "unmaps whole heaps")]
pub(crate) mod registry;
#[expect(unsafe_code, reason = "makes and copies blocks")]
mod steps;
#[expect(unsafe_code, reason = "turns a thread's word into its state")]
pub(crate) mod thread;
pub(crate) mod watch;

use arena::{Arena, MAX_ARENAS};
pub(crate) use watch::{Event, Observer};

use crate::call::Call;
use crate::class::{CLASSES, Class, MAX_ALIGN, QUANTUM, TIGHT};
use crate::fault::Fault;
use crate::inspect::report;
use crate::mode::Mode;
use crate::options::{OnFault, OptionError, Options};
use crate::region::{Region, page_map};
use crate::small::ledger::Ledger;
use crate::small::shelf::Shape;
use crate::sync::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{self, Link, Lock};

/// The longest name of a heap, in bytes.
pub(crate) const MAX_NAME: usize = 63;
/// A named heap has this many gates, and at most this many arenas.
const GATES: usize = 8;

/// The heap that has thread caches and lives for ever.
pub(crate) static DEFAULT: HeapState = HeapState::new(0);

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

struct Settings {
    name: Name,
    options: Options,
    has_history: bool,
}

/// One heap. It is never freed: a destroyed heap's state serves a later one.
#[repr(C)]
pub(crate) struct HeapState {
    mode: AtomicU64,
    /// Its place in the registry.
    pub(crate) id: u32,
    /// Odd while the heap exists. It changes only while all gates are held.
    generation: AtomicU32,
    /// Copies of options that slow paths read.
    quarantine: AtomicUsize,
    limit: AtomicUsize,
    isolate: AtomicU32,
    profile_interval: AtomicUsize,
    guard_interval: AtomicU32,
    overprovision: AtomicU32,
    arena_count: AtomicU32,
    stack_depth: AtomicU8,
    /// For each tight class, the number plus one of the class that serves its sizes now, or zero.
    routes: [AtomicU8; TIGHT],
    /// For each tight class, an estimate of its use while it has a stand-in.
    demand: [AtomicU32; TIGHT],
    arenas: [Link<Arena>; MAX_ARENAS],
    pub(crate) ledger: Ledger,
    /// The bytes of live blocks, counted only while there is a limit.
    charged: AtomicUsize,
    pub(crate) faults: AtomicU64,
    /// For each class, and last for large blocks.
    class_faults: [AtomicU32; CLASSES + 1],
    /// Held to add an arena or a bin.
    growth: Lock<()>,
    /// A call on a named heap holds one, and destroying it holds all.
    gates: [Gate; GATES],
    settings: Lock<Option<Settings>>,
}

#[repr(align(64))]
struct Gate(Lock<()>);

impl HeapState {
    const fn new(id: u32) -> Self {
        Self {
            mode: AtomicU64::new(0),
            id,
            generation: AtomicU32::new(0),
            quarantine: AtomicUsize::new(0),
            limit: AtomicUsize::new(0),
            isolate: AtomicU32::new(0),
            profile_interval: AtomicUsize::new(0),
            guard_interval: AtomicU32::new(0),
            overprovision: AtomicU32::new(0),
            arena_count: AtomicU32::new(0),
            stack_depth: AtomicU8::new(0),
            routes: [const { AtomicU8::new(0) }; TIGHT],
            demand: [const { AtomicU32::new(0) }; TIGHT],
            arenas: [const { Link::new() }; MAX_ARENAS],
            ledger: Ledger::new(),
            charged: AtomicUsize::new(0),
            faults: AtomicU64::new(0),
            class_faults: [const { AtomicU32::new(0) }; CLASSES + 1],
            growth: Lock::new(()),
            gates: [const { Gate(Lock::new(())) }; GATES],
            settings: Lock::new(None),
        }
    }

    /// Sets up a heap that has no bins. `cpus` is the number of arenas unless the options give one.
    fn open(&self, name: Name, options: &Options, cpus: usize) {
        let most = if self.id == 0 { MAX_ARENAS } else { GATES };
        let arenas = if options.arenas == 0 { cpus } else { options.arenas as usize };
        self.arena_count.store(arenas.clamp(1, most) as u32, Relaxed);
        self.guard_interval.store(options.guard_interval, Relaxed);
        self.overprovision.store(options.overprovision, Relaxed);
        if self.faults.swap(0, Relaxed) != 0 {
            self.class_faults.iter().for_each(|count| count.store(0, Relaxed));
        }
        let mut settings = self.settings.lock();
        self.apply(settings.insert(Settings { name, options: *options, has_history: false }));
    }

    fn apply(&self, settings: &mut Settings) {
        let options = &settings.options;
        settings.has_history |= Mode::wants_history(options);
        self.quarantine.store(options.quarantine, Relaxed);
        self.limit.store(options.limit, Relaxed);
        let mean = if options.profile { options.profile_interval } else { 0 };
        self.profile_interval.store(mean, Relaxed);
        self.isolate.store(options.isolate, Relaxed);
        self.stack_depth.store(options.stack_depth, Relaxed);
        self.mode.store(Mode::new(options, settings.has_history).0, Relaxed);
        if options.explain_segv {
            report::install_segv_handler(check::explain_access);
        }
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

    pub(crate) fn options(&self) -> Options {
        self.settings.lock().as_ref().map_or(Options::new(), |settings| settings.options)
    }

    pub(crate) fn name(&self) -> Name {
        self.settings.lock().as_ref().map_or(Name::EMPTY, |settings| settings.name)
    }

    #[inline(always)]
    pub(crate) fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }

    pub(crate) fn arena_count(&self) -> usize {
        (self.arena_count.load(Relaxed) as usize).max(1)
    }

    pub(crate) fn stack_depth(&self) -> u8 {
        self.stack_depth.load(Relaxed)
    }

    fn shape(&self) -> Shape {
        Shape {
            entropy: self.mode().entropy(),
            guard_interval: self.guard_interval.load(Relaxed) as usize,
            overprovision: self.overprovision.load(Relaxed) as usize,
        }
    }

    /// Where a small block that is not empty and aligned to at most 16 goes, with few exceptions.
    #[inline(always)]
    fn usual_route(&self, size: usize, align: usize, mode: Mode) -> Option<Route> {
        if size == 0 || size >= mode.large_threshold() || align > QUANTUM {
            return None;
        }
        let tight = mode.entropy().tight(size, align)?;
        let class = match self.routes.get(tight.index())?.load(Relaxed) {
            0 => self.first_route(tight),
            number => Class::from_index(usize::from(number) - 1),
        };
        Some(Route { class, tight })
    }

    /// Where any request goes. `None` means large.
    #[inline(always)]
    pub(crate) fn route(&self, size: usize, align: usize, mode: Mode) -> Option<Route> {
        if let Some(route) = self.usual_route(size, align, mode) {
            return Some(route);
        }
        let entropy = mode.entropy();
        let class = match size {
            0 if align <= QUANTUM => Class::ZERO,
            1.. if size < mode.large_threshold() && align <= MAX_ALIGN.min(sys::page_size()) => {
                entropy.coarse(size, align)
            }
            _ => return None,
        };
        Some(Route { class, tight: class })
    }

    #[cold]
    fn first_route(&self, tight: Class) -> Class {
        let class = self.mode().entropy().stand_in(tight);
        self.set_route(tight, class);
        class
    }

    fn set_route(&self, tight: Class, class: Class) {
        if let (Some(route), Some(demand)) =
            (self.routes.get(tight.index()), self.demand.get(tight.index()))
        {
            route.store(class.index() as u8 + 1, Relaxed);
            demand.store(0, Relaxed);
        }
    }

    /// The count of faults in a class, or with `None`, in large blocks.
    pub(crate) fn faults_in(&self, class: Option<Class>) -> &AtomicU32 {
        &self.class_faults[class.map_or(CLASSES, Class::index)]
    }

    /// Counts and reports a fault. `is_own` is whether it is about this heap, rather than none.
    /// The caller holds no lock.
    #[cold]
    fn raise(&self, fault: &Fault, call: Call, is_own: bool) {
        let name = if is_own { self.name() } else { Name::EMPTY };
        self.faults.fetch_add(1, Relaxed);
        if is_own {
            let region = page_map::lookup(fault.address).filter(|r| r.contains(fault.address));
            self.faults_in(region.map(Region::class)).fetch_add(1, Relaxed);
        }
        let on_fault = self.settings.lock().as_ref().map_or(OnFault::Abort, |s| s.options.on_fault);
        report::raise(fault, call, name.as_str(), on_fault, self.stack_depth());
    }
}

/// Where a small request goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) class: Class,
    /// The tight class of its size, or `class` if there is none.
    tight: Class,
}
