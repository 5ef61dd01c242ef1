//! From a module and an offset to functions, files and lines.

mod files;
mod frame;
mod sections;

use std::collections::HashMap;
use std::fmt;

pub use files::Search;
use files::{Module, Problem};
pub use frame::{Build, Footer, Frame, unescape};

use crate::text::{self, printable};

/// One function in a frame; inlining gives a frame several.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub offset: u64,
    /// The linker's names for the function. An inlined one has none.
    pub symbols: Vec<String>,
}

impl Place {
    /// Whether this is in the C, C++ or Rust run-time, and so not where a user would look.
    pub fn in_runtime(&self) -> bool {
        const MODULES: [&str; 8] = [
            "libc.so",
            "libc-2.",
            "ld-linux",
            "libstdc++",
            "libc++",
            "libgcc_s",
            "libslimguard",
            "libstd-",
        ];
        const FILES: [&str; 5] =
            ["/include/c++/", "/usr/include/", "/rustc/", "/rustlib/src/", "/rust/deps/"];
        const FUNCTIONS: [&str; 9] = [
            "std::",
            "__gnu_cxx::",
            "operator new",
            "operator delete",
            "alloc::",
            "core::",
            "hashbrown::",
            "__rust",
            "__rdl_",
        ];
        let module = self.module.as_deref().and_then(|path| path.rsplit('/').next());
        let function = self.function.as_deref().unwrap_or_default();
        // A demangled template starts with its return type.
        let name = function.split(['<', '(']).find(|part| !part.is_empty()).unwrap_or_default();
        let name = if name.contains("operator") {
            name
        } else {
            name.split(" as ").next().unwrap_or(name).rsplit(' ').next().unwrap_or(name)
        };
        module.is_some_and(|module| MODULES.iter().any(|m| module.starts_with(m)))
            || match &self.file {
                Some(file) => FILES.iter().any(|f| file.contains(f)) || name.starts_with("__rust"),
                None => FUNCTIONS.iter().any(|f| name.starts_with(f)),
            }
    }

    /// The first place outside the run-time, or else the first. Calls on one line are one site.
    pub fn site(stack: &[Self]) -> Self {
        let first = stack.iter().find(|place| !place.in_runtime()).or(stack.first());
        let mut site = first.cloned().unwrap_or_default();
        if site.line.is_some() {
            site.offset = 0;
        }
        site
    }

    /// The places outside the run-time, up to `main`, or all if there are none.
    pub fn own(stack: &[Self]) -> Vec<&Self> {
        let end = stack.iter().position(|place| place.function.as_deref() == Some("main"));
        let stack = end.map_or(stack, |main| &stack[..=main]);
        let own = Vec::from_iter(stack.iter().filter(|place| !place.in_runtime()));
        if own.is_empty() { stack.iter().collect() } else { own }
    }

    /// The function's name, without what a compiler adds to that of a copy, such as `.isra.0` or ` [clone .cold]`.
    pub fn lasting_name(&self) -> Option<String> {
        self.function.as_deref().map(without_suffix).map(String::from)
    }

    /// The function, `file:line`, file and module: the texts that a user's pattern may match.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let line = self.file.as_ref().zip(self.line).map(|(file, line)| format!("{file}:{line}"));
        [self.function.clone(), line, self.file.clone(), self.module.clone()].into_iter().flatten()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.as_deref().map(printable);
        let place = match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => format!("{}:{line}", printable(file)),
            (.., Some(module)) => format!("{}+{:#x}", printable(module), self.offset),
            _ if self.offset == 0 => "an unknown place".into(),
            _ => format!("{:#x}", self.offset),
        };
        match function {
            Some(function) => write!(f, "{function} at {place}"),
            None => f.write_str(&place),
        }
    }
}

/// Resolves frames, from files that are known to be the build that ran. Any other frame keeps its
/// module and offset, and each module for which that happens gets one warning.
#[derive(Default)]
pub struct Symbols {
    search: Search,
    /// The user can say where files are, so a missing one is worth a warning.
    names_missing: bool,
    modules: HashMap<(String, Build), Module>,
}

impl Symbols {
    pub fn new(search: Search) -> Self {
        Self { search, ..Self::default() }
    }

    /// For frames that may come from another machine.
    pub fn elsewhere(search: Search) -> Self {
        Self { search, names_missing: true, modules: HashMap::new() }
    }

    /// The places in a frame, innermost first; at least one.
    pub fn resolve(&mut self, frame: &Frame) -> Vec<Place> {
        let bare = Place { module: frame.module.clone(), offset: frame.offset, ..Place::default() };
        let Some(path) = &frame.module else { return vec![bare] };
        let key = (path.clone(), frame.build.clone());
        let module =
            self.modules.entry(key).or_insert_with(|| self.search.open(path, &frame.build));
        if frame.build == Build::Unknown && module.contradicts(frame) {
            *module = Module::changed();
        }
        match module.take_problem() {
            Some(Problem::Changed) => text::warn(format_args!(
                "{} has changed since the program ran, so its frames are shown as offsets",
                printable(path)
            )),
            Some(Problem::Missing) if self.names_missing => text::warn(format_args!(
                "cannot read {}; --debug-dir or --sysroot can say where it is",
                printable(path)
            )),
            _ => {}
        }
        let mut places = Vec::new();
        if let Some(Ok(mut inlined)) = module.debug().map(|debug| debug.find_frames(frame.offset)) {
            while let Ok(Some(found)) = inlined.next() {
                places.push(Place {
                    function: found.function.and_then(|f| Some(demangle(&f.raw_name().ok()?))),
                    file: found.location.as_ref().and_then(|l| l.file).map(str::to_owned),
                    line: found.location.and_then(|l| l.line),
                    ..bare.clone()
                });
            }
        }
        if places.is_empty() {
            places.push(bare);
        }
        if let Some(outermost) = places.last_mut().filter(|place| place.function.is_none()) {
            let exported = frame.symbol.as_ref().map(|(name, _)| name.as_str());
            outermost.function = module.symbol(frame.offset).or(exported).map(demangle);
        }
        if let Some(outermost) = places.last_mut() {
            outermost.symbols = module.aliases(frame.offset).map(str::to_owned).collect();
            outermost.symbols.extend(frame.symbol.iter().map(|(name, _)| name.clone()));
        }
        places
    }

    pub fn resolve_stack(&mut self, frames: &[Frame]) -> Vec<Place> {
        frames.iter().flat_map(|frame| self.resolve(frame)).collect()
    }
}

/// See [`Place::lasting_name`].
pub fn without_suffix(function: &str) -> &str {
    const SUFFIXES: [&str; 8] =
        [" [clone .", ".isra.", ".part.", ".constprop.", ".cold", ".lto_priv.", ".llvm.", "@"];
    &function[..SUFFIXES
        .iter()
        .filter_map(|suffix| function.find(suffix))
        .min()
        .unwrap_or(function.len())]
}

/// The demanglers also take bare types, such as `f` for `float`, and names without their prefix.
pub fn demangle(name: &str) -> String {
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    if is_mangled { addr2line::demangle_auto(name.into(), None).into() } else { name.into() }
}

#[test]
fn only_mangled_names_are_demangled() {
    for name in ["f", "Pi", "i", "main", "ZN1a1bE", "RNvC1a1b", "_Ready", "_Zero"] {
        assert_eq!(demangle(name), name);
    }
    assert_eq!(["_Z1fPi", "_RNvC1a1b"].map(demangle), ["f(int*)", "a::b"]);
}
