//! Puts functions in front of libc's own while the process starts.
//!
//! Exporting them under libc's names would do that too, but for good: in a process that doesn't
//! want them, for the allocator's own calls, and in a static link, where it would displace the
//! very functions that they call. So this changes what the loader has bound and will bind:
//!
//! - Each slot that the loader has filled with libc's function gets the replacement.
//! - So does libc's symbol, for lazy binding, `dlsym` and the modules that are loaded later.
//! - So does each pointer to libc's function that another library's wrapper has looked up already.
//!
//! The replacement thus comes after every such wrapper, and these see the calls as they were made.

mod elf;
pub(crate) mod family;
#[cfg(native_asm)]
pub(crate) mod fork;
mod pages;

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use elf::{ElfName, Tables};
use pages::Unlocked;

use super::os::probe;
use super::stack::loader;
use super::stack::module::{self, Module};

/// A function that only libc defines, and that nobody has reason to wrap.
const LIBC_MARK: ElfName = ElfName::new(b"__ctype_b_loc");
/// What the compiler calls on our behalf, to wipe and copy slots that hold no live block.
const OWN_CALLS: [ElfName; 3] =
    [ElfName::new(b"memcpy"), ElfName::new(b"memmove"), ElfName::new(b"memset")];
/// How much of a wrapper's data is searched for its pointers.
const WRAPPER_DATA: usize = 256 << 10;
const LEAST_PAGE: usize = 4096;

/// A function of libc's, and its replacement.
pub struct Hook {
    name: ElfName<'static>,
    /// Gives the replacement. Where libc's symbol is an `IFUNC`, this becomes its resolver.
    resolver: Option<extern "C" fn() -> *const ()>,
    original: AtomicUsize,
}

impl Hook {
    /// A hook that replaces nothing.
    #[expect(clippy::declare_interior_mutable_const, reason = "it is the filler of a new table")]
    pub const NONE: Self =
        Self { name: ElfName::new(b""), resolver: None, original: AtomicUsize::new(0) };

    /// Replaces `name` with the function that `resolver` gives.
    pub const fn new(name: &'static str, resolver: extern "C" fn() -> *const ()) -> Self {
        Self {
            name: ElfName::new(name.as_bytes()),
            resolver: Some(resolver),
            original: AtomicUsize::new(0),
        }
    }

    /// The function's name.
    pub fn name(&self) -> &'static str {
        str::from_utf8(self.name.text).unwrap_or_default()
    }

    /// The address of libc's function, or zero if this hook is not in place.
    #[inline(always)]
    pub fn original(&self) -> usize {
        self.original.load(Relaxed)
    }

    fn resolver(&self) -> Option<extern "C" fn() -> *const ()> {
        self.resolver.filter(|_| self.original() != 0)
    }
}

/// Puts in place each hook whose function libc has. It does nothing in a static program, or in a
/// module that was loaded after libc, which doesn't serve `malloc` and might be unloaded.
///
/// The hooks may lie in the data that the loader made read-only. That is writable while they are
/// filled in and `prepare` runs, which is before any replacement can be called.
///
/// # Safety
/// Each replacement keeps the contract of its function. It and the hooks are in the same module
/// as this code. The processor is x86-64 or aarch64.
pub unsafe fn interpose(hooks: &'static [Hook], prepare: impl Fn()) {
    let mut is_past_own = false;
    let outcome = module::find_map(|libc| {
        if !is_past_own {
            is_past_own = is_own(libc, hooks);
            return None;
        }
        let tables = Tables::of(libc).filter(|tables| tables.defines(LIBC_MARK))?;
        let fill = |own: &Module| fill_in(own, hooks, &tables, &prepare);
        let done = module::find_map(|own| is_own(own, hooks).then(|| fill(own)))?
            .and_then(|()| replace_symbols(libc, &tables, hooks));
        Some(done.and(replace_in_modules(libc.range(), hooks)))
    });
    if outcome == Some(None) && super::startup::process().is_some_and(|options| options.verbose) {
        crate::raw::log(format_args!("the system refused mprotect, so some calls go unchecked"));
    }
}

fn is_own(module: &Module, hooks: &[Hook]) -> bool {
    module.range().contains(&hooks.as_ptr().addr())
}

/// Notes the originals, and binds our own calls straight to them, past any other wrapper.
fn fill_in(own: &Module, hooks: &[Hook], libc: &Tables, prepare: impl Fn()) -> Option<()> {
    let _unlocked = Unlocked::relocated_data(own)?;
    for hook in hooks.iter().filter(|hook| hook.resolver.is_some()) {
        hook.original.store(libc.resolve(hook.name).unwrap_or(0), Relaxed);
    }
    prepare();
    let own_calls = OWN_CALLS.map(|name| hooks.iter().find(|hook| hook.name == name));
    // An executable shares its slots with the program, whose calls must still reach a wrapper.
    if module::find_map(|first| Some(first.range() == own.range()))?
        && OWN_CALLS.iter().any(|&name| is_wrapped(name))
    {
        own_calls.iter().flatten().for_each(|hook| hook.original.store(0, Relaxed));
        return Some(());
    }
    let tables = Tables::of(own)?;
    for (slot, name) in tables.slots().map(|(slot, symbol)| (slot, tables.name(symbol))) {
        if let Some(hook) = own_calls.iter().flatten().find(|hook| hook.name.text == name) {
            pages::is_data(own, slot).then(|| slot.store(hook.original(), Relaxed))?;
        }
    }
    Some(())
}

fn is_wrapped(name: ElfName) -> bool {
    let wraps = |tables: &Tables| tables.defines(name) && !tables.defines(LIBC_MARK);
    module::find_map(|module| Tables::of(module).filter(wraps).map(drop)).is_some()
}

fn replace_symbols(libc: &Module, tables: &Tables, hooks: &[Hook]) -> Option<()> {
    let _unlocked = Unlocked::segment_around(libc, tables.symbols_address())?;
    for hook in hooks {
        let Some(resolver) = hook.resolver() else { continue };
        // SAFETY: the table is writable for now, and `interpose`'s caller vouches for the function.
        unsafe { tables.redefine(hook.name, resolver().addr(), Some(resolver as usize)) };
    }
    Some(())
}

fn replace_in_modules(libc: Range<usize>, hooks: &[Hook]) -> Option<()> {
    let mut outcome = Some(());
    module::find_map(|module| {
        // Another thread may be in `dlopen`, and have yet to relocate the module.
        let is_loaded = !matches!(loader::find_object(module.range().start), Some(None));
        let tables = Tables::of(module).filter(|_| is_loaded && module.range() != libc)?;
        outcome = outcome.and(replace_slots(module, &tables, &libc, hooks));
        if !is_own(module, hooks) && hooks.iter().any(|hook| tables.defines(hook.name)) {
            replace_pointers(module, &tables, &libc, hooks);
        }
        None::<()>
    });
    outcome
}

fn replace_slots(
    module: &Module,
    tables: &Tables,
    libc: &Range<usize>,
    hooks: &[Hook],
) -> Option<()> {
    let mut unlocked = None;
    for (slot, symbol) in tables.slots().filter(|(slot, _)| libc.contains(&slot.load(Relaxed))) {
        let name = ElfName::new(tables.name(symbol));
        if let Some(resolver) = hooks.iter().find(|hook| hook.name == name).and_then(Hook::resolver)
            && !(OWN_CALLS.contains(&name) && is_own(module, hooks))
            && pages::is_data(module, slot)
        {
            unlocked.get_or_insert_with(|| Unlocked::relocated_data(module)).as_ref()?;
            slot.store(resolver().addr(), Relaxed);
        }
    }
    Some(())
}

/// A wrapper keeps what `dlsym` gave it in a variable, which only its value can identify.
fn replace_pointers(wrapper: &Module, tables: &Tables, libc: &Range<usize>, hooks: &[Hook]) {
    let words = pages::data(wrapper).flat_map(|data| {
        (data.start.next_multiple_of(8)..data.end.min(data.start + WRAPPER_DATA) & !7).step_by(8)
    });
    // Its constructor may have protected some pages.
    let mut last_page = (0, false);
    for address in words {
        if last_page.0 != address / LEAST_PAGE {
            last_page = (address / LEAST_PAGE, probe::is_readable(address));
        }
        // SAFETY: the word is aligned, and is used only if it is readable.
        let word = last_page.1.then(|| unsafe { &*(address as *const AtomicUsize) });
        let Some(word) = word.filter(|word| libc.contains(&word.load(Relaxed))) else { continue };
        let value = word.load(Relaxed);
        let hook = hooks.iter().find(|hook| hook.original() == value && tables.defines(hook.name));
        if let Some(resolver) =
            hook.and_then(Hook::resolver).filter(|_| pages::is_writable(address))
        {
            word.store(resolver().addr(), Relaxed);
        }
    }
}
