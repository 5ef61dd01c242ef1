//! Whether a module has an `operator new` and `delete` of its own, as `-static-libstdc++` gives it.
//!
//! Those call `malloc` and `free`, so a correct program that shares objects with such a module seems to
//! mix the two families. The operators have no symbol to look for, so this goes by what the module binds.

use super::lookup;
use super::module::{self, Module};
use super::symbols::Tables;

/// How the symbols of the operators start: those for an object, and then those for an array.
const OPERATORS: [&[u8]; 4] = [b"_Znw", b"_Zdl", b"_Zna", b"_Zda"];
const FUNCTIONS: [&[u8]; 5] =
    [b"malloc", b"free", b"aligned_alloc", b"posix_memalign", b"memalign"];
/// The name of the type that a runtime's `operator new` throws.
const BAD_ALLOC: &[u8] = b"St9bad_alloc";

/// Whether a call of `malloc` or `free` may have been that of such an operator. `site` is where it
/// returned to, if that is known.
///
/// An operator that ends in a jump leaves a site in any module. So every module counts that shows C++,
/// and one that may be plain C counts unless the site is known to be elsewhere, as does one that has been
/// unloaded.
pub(crate) fn may_be_private(site: Option<usize>, is_array: bool) -> bool {
    let is_gone = |site| module::around(site, |_| Some(())).is_none();
    if module::any_was_unloaded() && site.is_none_or(is_gone) {
        return true;
    }
    let operators = &OPERATORS[..if is_array { 4 } else { 2 }];
    let is_suspect = |module: &Module| {
        let tables = module.tables()?;
        let is_operator = |name: &[u8]| operators.iter().any(|start| name.starts_with(start));
        let calls_past_ours = tables.bound_names().any(|name| FUNCTIONS.contains(&name))
            && !tables.bound_names().any(is_operator)
            && !is_known_to_be_c(module, &tables);
        let may_have_site = site.is_none_or(|site| module.range().contains(&site));
        (calls_past_ours && (may_have_site || shows_cxx(module, &tables))).then_some(())
    };
    module::find_map(is_suspect).is_some()
}

/// This module, and those that every C++ program has.
fn is_known_to_be_c(module: &Module, tables: &Tables) -> bool {
    let file = module.name().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_own = module.range().contains(&lookup::own_address());
    is_own
        || tables.is_libc()
        || [&b"ld-"[..], b"libgcc_s.", b"libm."].iter().any(|it| file.starts_with(it))
}

fn shows_cxx(module: &Module, tables: &Tables) -> bool {
    let names_bad_alloc = |bytes: &[u8]| bytes.windows(BAD_ALLOC.len()).any(|it| it == BAD_ALLOC);
    tables.bound_names().any(|name| name.starts_with(b"_Z"))
        || module.constants().any(names_bad_alloc)
}
