//! Every module that a frame was ever in. A record outlives its module, so a stored stack keeps
//! its paths and build ids after `dlclose`.
//!
//! The tables are static, so that a report needs no new memory, and only grow, so that they need no
//! lock. Once they are full, a frame in a new module is a bare address.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicUsize};

use crate::loader::module::{self, Module};
use crate::os::identity::Time;
use crate::sys::SetOnce;

const MOST_MODULES: usize = 2048;
const TEXT_BYTES: usize = 256 << 10;

static MODULES: [SetOnce<KnownModule>; MOST_MODULES] = [const { SetOnce::new() }; MOST_MODULES];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Their paths and build ids.
static TEXT: [AtomicU8; TEXT_BYTES] = [const { AtomicU8::new(0) }; TEXT_BYTES];
static TEXT_USED: AtomicUsize = AtomicUsize::new(0);
/// The module that was last found for some of the addresses that lead to each place.
static RECENT: [AtomicU16; 1024] = [const { AtomicU16::new(0) }; 1024];
static STARTED: SetOnce<Time> = SetOnce::new();

/// An index into the table plus one.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct ModuleId(u16);

impl ModuleId {
    pub(super) const NONE: Self = Self(0);

    /// It is the same for as long as the process lives, and never zero for a module.
    pub(crate) fn number(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub(super) fn get(self) -> Option<&'static KnownModule> {
        MODULES.get(self.number().wrapping_sub(1))?.get()
    }
}

/// One build of a file, loaded at one address.
#[derive(Clone, Copy)]
pub(crate) struct KnownModule {
    pub(crate) id: ModuleId,
    /// As the loader had it, and so perhaps relative.
    pub(crate) path: &'static [u8],
    /// Empty if the linker made none.
    pub(crate) build_id: &'static [u8],
    /// The earliest time at which it is known to have been loaded.
    pub(crate) seen: Time,
    /// What was added to the addresses in the file.
    pub(crate) bias: usize,
    pub(crate) start: usize,
    pub(crate) end: usize,
    /// The address of `.eh_frame_hdr`, or zero.
    pub(super) unwind_header: usize,
    pub(super) is_permanent: bool,
}

/// Notes what can't be found out later.
pub(crate) fn start() {
    STARTED.set(Time::now());
}

fn all() -> impl Iterator<Item = &'static KnownModule> {
    MODULES.iter().take(COUNT.load(Relaxed)).filter_map(SetOnce::get)
}

fn keep(bytes: &[u8]) -> Option<&'static [u8]> {
    let advance = |used: usize| used.checked_add(bytes.len()).filter(|&end| end <= TEXT_BYTES);
    let start = TEXT_USED.fetch_update(Relaxed, Relaxed, advance).ok()?;
    let copy = TEXT.get(start..start + bytes.len())?;
    copy.iter().zip(bytes).for_each(|(to, &from)| to.store(from, Relaxed));
    // SAFETY: advancing the count made these bytes ours, and nothing writes to them again.
    Some(unsafe { core::slice::from_raw_parts(copy.as_ptr().cast(), copy.len()) })
}

impl KnownModule {
    /// The module that has `address` now.
    #[inline]
    pub(super) fn around(address: usize) -> Option<&'static Self> {
        let recent = &RECENT[(address >> 14) % RECENT.len()];
        let known = ModuleId(recent.load(Relaxed)).get();
        known.filter(|known| known.contains(address) && known.is_loaded()).or_else(|| {
            Self::ask_the_loader(address).inspect(|known| recent.store(known.id.0, Relaxed))
        })
    }

    #[inline(never)]
    fn ask_the_loader(address: usize) -> Option<&'static Self> {
        let permanent = all().find(|known| known.is_permanent && known.contains(address));
        // Two threads may add the same module, which does no harm.
        let find = |module: &Module| all().find(|known| known.is(module)).or_else(|| add(module));
        permanent.or_else(|| module::around(address, find))
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        (self.start..self.end).contains(&address)
    }

    fn is(&self, module: &Module) -> bool {
        let has_same_layout = || {
            module.range() == (self.start..self.end) && unwind_header(module) == self.unwind_header
        };
        self.bias == module.bias()
            && self.path == module.path()
            && self.build_id == module.build_id()
            && (!self.build_id.is_empty() || has_same_layout())
    }

    /// Shows `visit` the module, unless it has been unloaded.
    pub(super) fn while_loaded<T>(&self, mut visit: impl FnMut(&Module) -> Option<T>) -> Option<T> {
        module::around(self.start, |module| self.is(module).then(|| visit(module))?)
    }

    #[inline]
    pub(super) fn is_loaded(&self) -> bool {
        self.is_permanent || self.while_loaded(|_| Some(())).is_some()
    }

    /// Whether another build has been loaded from the same path since.
    pub(crate) fn is_superseded(&self) -> bool {
        let is_later = |other: &&Self| other.id.0 > self.id.0 && other.path == self.path;
        all().filter(is_later).any(|other| other.build_id != self.build_id)
    }
}

fn unwind_header(module: &Module) -> usize {
    module.segments(libc::PT_GNU_EH_FRAME).next().map_or(0, |(range, _)| range.start)
}

#[cold]
fn add(module: &Module) -> Option<&'static KnownModule> {
    let (path, build_id) = (keep(module.path())?, keep(module.build_id())?);
    let index = COUNT.fetch_add(1, Relaxed);
    let (place, range, is_permanent) = (MODULES.get(index)?, module.range(), module.is_permanent());
    place.set(KnownModule {
        id: ModuleId(index as u16 + 1),
        path,
        build_id,
        seen: STARTED.get().copied().filter(|_| is_permanent).unwrap_or_else(Time::now),
        bias: module.bias(),
        start: range.start,
        end: range.end,
        unwind_header: unwind_header(module),
        is_permanent,
    });
    place.get()
}

/// Some of the known modules.
pub(crate) struct ModuleSet([u64; MOST_MODULES / 64]);

impl ModuleSet {
    pub(crate) const fn new() -> Self {
        Self([0; MOST_MODULES / 64])
    }

    fn place(module: &KnownModule) -> (usize, u64) {
        let index = module.id.number() % MOST_MODULES;
        (index / 64, 1 << (index % 64))
    }

    pub(crate) fn insert(&mut self, module: &KnownModule) {
        let (word, bit) = Self::place(module);
        self.0[word] |= bit;
    }

    /// They come in the order in which they became known.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static KnownModule> {
        all().filter(|module| {
            let (word, bit) = Self::place(module);
            self.0[word] & bit != 0
        })
    }
}
