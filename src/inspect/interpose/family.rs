//! The functions that this module exports under libc's names: finding the one that each displaced,
//! and pointing libc's own symbols at them. `dlsym` may allocate, and changes what `dlerror` says.

use super::elf::{ElfName, Tables};
use super::pages::Unlocked;
use crate::inspect::stack::module::{self, Module};

fn is_ours(module: &Module) -> bool {
    module.range().contains(&(is_ours as fn(&Module) -> bool as usize))
}

fn definition(module: &Module, name: &str) -> Option<usize> {
    Tables::of(module)?.resolve(ElfName::new(name.as_bytes()))
}

/// The function that the program would reach if this module didn't define `name`: the first one
/// after it or, if it was loaded late, the last one before. A static program has none.
pub fn next_definition(name: &str) -> Option<usize> {
    let (mut is_after, mut before) = (false, None);
    let after = module::find_map(|module| {
        if is_ours(module) {
            is_after = true;
        } else if is_after {
            return definition(module, name);
        } else {
            before = definition(module, name).or(before);
        }
        None
    });
    after.or(before)
}

/// Whether a module that comes before this one defines `name`.
pub fn is_defined_earlier(name: &str) -> bool {
    let answer = |module: &Module| match is_ours(module) {
        true => Some(false),
        false => Tables::of(module)?.defines(ElfName::new(name.as_bytes())).then_some(true),
    };
    module::find_map(answer) == Some(true)
}

/// Runs `work` while this module's relocated data is writable, and returns whether it could.
pub fn with_own_data_writable(work: impl Fn()) -> bool {
    let run = |module: &Module| Unlocked::relocated_data(module).map(|_unlocked| work()).is_some();
    module::find_map(|module| is_ours(module).then(|| run(module))) == Some(true)
}

/// Makes every later lookup of these names in libc give this module's functions, if this module
/// comes before libc. Returns false if the system refused.
///
/// The lock that the loader holds while it shows modules keeps two threads from doing this at once.
pub fn redirect_libc<const N: usize>(names: &[&str; N]) -> bool {
    let mut ours = [None; N];
    let done = module::find_map(|module| {
        if is_ours(module) {
            ours = names.map(|name| definition(module, name));
        }
        let libc = Tables::of(module).filter(|tables| tables.defines(super::LIBC_MARK))?;
        let Some(_unlocked) = Unlocked::segment_around(module, libc.symbols_address()) else {
            return Some(false);
        };
        for (name, address) in names.iter().zip(ours).filter_map(|(n, a)| Some((n, a?))) {
            // SAFETY: the table is writable for now, and ours has the contract of its name.
            unsafe { libc.redefine(ElfName::new(name.as_bytes()), address, None) };
        }
        Some(true)
    });
    done != Some(false)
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
