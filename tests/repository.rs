//! The rules for the layout of the repository, which `docs/design.md` states.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The modules of the crate, by floor.
const FLOORS: [&str; 7] = [
    "beacon block call escaped fault logic mode options sync",
    "sys",
    "loader log os startup",
    "heap",
    "global named query",
    "inspect",
    "c_library first_call raw",
];

fn floor_of(module: &str) -> Option<usize> {
    FLOORS.iter().position(|floor| floor.split(' ').any(|name| name == module))
}

/// The files of the crate that ship in a build, by their paths from `src`.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join("src").join(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let shipped = names.filter(|name| !["testing", "tests.rs", "audit.rs"].contains(&&**name));
    let expand = |name: String| match name.ends_with(".rs") {
        true => vec![folder.join(name)],
        false => sources(&folder.join(name)),
    };
    shipped.flat_map(expand).collect()
}

/// Each file with each module of the crate that its code names.
fn imports() -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for file in sources(Path::new("")) {
        let text = fs::read_to_string(Path::new(ROOT).join("src").join(&file)).unwrap();
        let code = text.lines().filter(|line| !line.trim().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let names = match path.strip_prefix('{') {
                Some(list) => list.split('}').next().unwrap().split(", ").collect(),
                None => vec![path],
            };
            let first = |name: &str| name.split([':', ';', ' ']).next().unwrap().to_owned();
            found.extend(names.into_iter().map(|name| (file.clone(), first(name))));
        }
    }
    assert!(found.len() > 300, "only {} imports were seen", found.len());
    found
}

#[test]
fn a_module_imports_only_from_its_own_floor_and_below() {
    for (file, imported) in imports().iter().filter(|(file, _)| file != Path::new("lib.rs")) {
        let top = file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own = floor_of(top).unwrap_or_else(|| panic!("{top} is on no floor"));
        assert!(floor_of(imported).is_none_or(|its| its <= own), "{file:?} imports {imported}");
    }
}

#[test]
fn diagnostics_reach_the_heap_through_the_view_and_the_observer_alone() {
    for (file, imported) in imports().iter().filter(|(file, _)| file.starts_with("inspect")) {
        let may = file.starts_with("inspect/view") || file == Path::new("inspect/observer.rs");
        assert!(may || imported != "heap", "{file:?} imports the heap");
    }
}

#[test]
fn every_package_has_the_same_licences() {
    for package in ["capi", "capi/archive", "capi/common", "cli"] {
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let read = |folder| fs::read(Path::new(ROOT).join(folder).join(licence)).unwrap();
            assert!(read(package) == read("."), "{package}/{licence} differs");
        }
    }
}
