//! From a module and an offset to functions, files and lines.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ObjectSymbol};

use crate::text::printable;

/// A frame as the library reports it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: Option<String>,
    /// The address itself when there is no module.
    pub offset: u64,
    pub symbol: Option<String>,
}

impl Frame {
    /// Parses `#N MODULE+0xOFFSET (SYMBOL+0xN)`, where the path may hold any of that punctuation.
    pub fn parse(line: &str) -> Option<Self> {
        let (index, rest) = line.trim_start().strip_prefix('#')?.split_once(' ')?;
        index.parse::<u32>().ok()?;
        let (place, symbol) = match rest.strip_suffix(')').and_then(|r| r.rsplit_once(" (")) {
            Some((place, symbol)) => (place, symbol.rsplit_once("+0x").map(|s| s.0.to_owned())),
            None => (rest, None),
        };
        let (module, offset) = match place.rsplit_once("+0x") {
            Some((module, offset)) => (Some(module.to_owned()), offset),
            None => (None, place.strip_prefix("0x")?),
        };
        Some(Self { module, offset: u64::from_str_radix(offset, 16).ok()?, symbol })
    }
}

/// One function in a frame; inlining gives a frame several.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub offset: u64,
}

impl Place {
    /// Whether this is in the C, C++ or Rust run-time, and so not where a user would look.
    fn in_runtime(&self) -> bool {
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

#[derive(Default)]
struct Module {
    debug: Option<Loader>,
    /// Start, size and name, in order. Sizes keep a stripped function from taking its neighbour's name.
    symbols: Vec<(u64, u64, String)>,
}

impl Module {
    fn load(path: &Path) -> Option<Self> {
        let data = object::ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
        let file = object::File::parse(&data).ok()?;
        let mut symbols: Vec<_> = (file.symbols().chain(file.dynamic_symbols()))
            .filter(|symbol| symbol.is_definition() && symbol.size() != 0)
            .filter_map(|s| Some((s.address(), s.size(), s.name().ok()?.to_owned())))
            .collect();
        symbols.sort();
        let separate = separate_debug_file(path, &file);
        Some(Self { debug: Loader::new(separate.as_deref().unwrap_or(path)).ok(), symbols })
    }

    fn symbol(&self, offset: u64) -> Option<&str> {
        let after = self.symbols.partition_point(|symbol| symbol.0 <= offset);
        let (start, size, name) = self.symbols[..after].last()?;
        (offset - start < *size).then_some(name)
    }
}

/// Looks where debuggers do: under the build id, then under the name in `.gnu_debuglink`.
fn separate_debug_file<'a>(path: &Path, file: &impl Object<'a>) -> Option<PathBuf> {
    let mut candidates = Vec::new();
    if let Ok(Some([first, rest @ ..])) = file.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (file.gnu_debuglink(), path.parent()) {
        let name = &*String::from_utf8_lossy(name);
        candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
    }
    candidates.into_iter().find(|candidate: &PathBuf| candidate.is_file())
}

#[derive(Default)]
pub struct Symbols {
    modules: HashMap<String, Module>,
}

impl Symbols {
    /// The places in a frame, innermost first; at least one.
    pub fn resolve(&mut self, frame: &Frame) -> Vec<Place> {
        let bare = Place { module: frame.module.clone(), offset: frame.offset, ..Place::default() };
        let Some(path) = &frame.module else { return vec![bare] };
        let load = || Module::load(Path::new(path)).unwrap_or_default();
        let module = self.modules.entry(path.clone()).or_insert_with(load);
        let mut places = Vec::new();
        if let Some(Ok(mut inlined)) = module.debug.as_ref().map(|d| d.find_frames(frame.offset)) {
            while let Ok(Some(found)) = inlined.next() {
                places.push(Place {
                    function: found.function.and_then(|f| Some(f.demangle().ok()?.into_owned())),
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
            let symbol = module.symbol(frame.offset).or(frame.symbol.as_deref());
            outermost.function = symbol.map(|s| addr2line::demangle_auto(s.into(), None).into());
        }
        places
    }

    pub fn resolve_stack(&mut self, frames: &[Frame]) -> Vec<Place> {
        frames.iter().flat_map(|frame| self.resolve(frame)).collect()
    }
}
