//! Finds the functions that this module's exports have displaced.
//!
//! `dlsym` may allocate, and changes what `dlerror` says. `dl_iterate_phdr` takes a lock that a forked
//! child may have inherited, so it is used only if the program's first modules give no answer.

use core::ops::Range;

use super::dynamic::Dynamic;
use super::symbols::{ElfName, Tables};
use super::{link_map, module};

/// A function that a module exports.
#[derive(Clone, Copy)]
pub struct Definition {
    /// Where it starts.
    pub address: usize,
    /// Whether it is libc's own. Any other is likely to be a wrapper of libc's function.
    pub is_libcs: bool,
}

/// Where a module is in the loader's order, from this one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Before,
    Own,
    After,
}

#[derive(Clone, Copy)]
pub(super) enum Modules {
    /// The modules that came with the program, as far as they can be had without a lock.
    First,
    All,
}

/// An address in this module's code.
pub(super) fn own_address() -> usize {
    own_address as fn() -> usize as usize
}

impl Modules {
    /// Shows `visit` each module in the loader's order, until it gives a result.
    pub(super) fn find_map<T>(
        self,
        visit: &mut dyn FnMut(&Tables, Side) -> Option<T>,
    ) -> Option<T> {
        let mut side = Side::Before;
        let mut step = |tables: Option<Tables>, is_own: bool| {
            side = match side {
                Side::Before if is_own => Side::Own,
                Side::Before => Side::Before,
                _ => Side::After,
            };
            visit(&tables?, side)
        };
        match self {
            // A module's code lies between its start and its dynamic section.
            Self::First => link_map::first_modules().find_map(|map| {
                // SAFETY: the module is never unloaded.
                let dynamic = unsafe { Dynamic::new(map.bias, map.dynamic) };
                step(Tables::new(dynamic), (map.bias..map.dynamic).contains(&own_address()))
            }),
            Self::All => module::find_map(|module| {
                step(module.tables(), module.range().contains(&own_address()))
            }),
        }
    }

    /// Fills each gap in `found` with the first definition of its name on one side.
    fn search(self, wanted: Side, names: &[ElfName], found: &mut [Option<Definition>]) {
        if found.iter().all(Option::is_some) {
            return;
        }
        self.find_map(&mut |tables, side| {
            if side != wanted {
                return None;
            }
            let is_libcs = tables.is_libc();
            for (&name, gap) in names.iter().zip(&mut *found).filter(|(_, it)| it.is_none()) {
                *gap = tables.resolve(name).map(|address| Definition { address, is_libcs });
            }
            found.iter().all(Option::is_some).then_some(())
        });
    }
}

/// For each name, the function that the program would reach if this module didn't define it: the first one
/// after it or, if it was loaded late, libc's. A static program has none.
pub fn next_definitions<const N: usize>(names: &[&str; N]) -> [Option<Definition>; N] {
    let (names, mut found) = (names.map(|name| ElfName::new(name.as_bytes())), [None; N]);
    Modules::First.search(Side::After, &names, &mut found);
    if found.iter().all(Option::is_none) {
        Modules::All.search(Side::After, &names, &mut found);
    }
    if found.iter().all(Option::is_none) && !precedes_libc() {
        found = names.map(|name| Some(Definition { address: in_libc(name)?, is_libcs: true }));
    }
    found
}

/// As [`next_definitions`], for one name.
pub fn next_definition(name: &str) -> Option<usize> {
    next_definitions(&[name])[0].map(|definition| definition.address)
}

fn find_map<T>(mut visit: impl FnMut(&Tables, Side) -> Option<T>) -> Option<T> {
    Modules::First.find_map(&mut visit).or_else(|| Modules::All.find_map(&mut visit))
}

pub(super) fn precedes_libc() -> bool {
    find_map(|tables, side| tables.is_libc().then_some(side)) == Some(Side::After)
}

fn in_libc(name: ElfName) -> Option<usize> {
    find_map(|tables, _| tables.is_libc().then(|| tables.resolve(name)))?
}

/// libc's own function, past every wrapper. A static program has none.
pub fn libc_definition(name: &str) -> Option<usize> {
    in_libc(ElfName::new(name.as_bytes()))
}

/// The function that the loader would choose, among the modules that came with the program.
pub(crate) fn first_definition(name: &str) -> Option<usize> {
    Modules::First.find_map(&mut |tables, _| tables.address_of(name))
}

/// This module's own function, whichever the loader chose.
pub(super) fn own_definition(name: &str) -> Option<usize> {
    let name = ElfName::new(name.as_bytes());
    find_map(|tables, side| (side == Side::Own).then(|| tables.resolve(name)))?
}

/// Whether a module that comes before this one defines `name`.
pub fn is_defined_earlier(name: &str) -> bool {
    let name = ElfName::new(name.as_bytes());
    let answer = |tables: &Tables, side| match side {
        Side::Before => tables.defines(name).then_some(true),
        _ => Some(false),
    };
    find_map(answer) == Some(true)
}

/// Shows `visit` the address of each exported function called `name` whose module also exports
/// the function `beside`, and that module's range.
pub fn for_each_definition(name: &str, beside: &str, mut visit: impl FnMut(usize, Range<usize>)) {
    module::find_map(|module| {
        let tables = module.tables()?;
        visit(tables.address_of(beside).and_then(|_| tables.address_of(name))?, module.range());
        None::<()>
    });
}

/// Whether a module that came with the program uses one of these functions.
pub fn is_imported(names: &[&str]) -> bool {
    Modules::First.find_map(&mut |tables, _| tables.imports(names).then_some(())).is_some()
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
fn a_function_is_found_where_the_loader_finds_it() {
    for name in [c"getpid", c"qsort", c"no such function"] {
        // SAFETY: the name is a C string.
        let expected = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize;
        assert_eq!(next_definition(name.to_str().unwrap()).unwrap_or(0), expected, "{name:?}");
    }
}
