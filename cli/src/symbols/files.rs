//! Finds the files that describe a module, and makes sure that they are of the build that ran.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use addr2line::Loader;
use object::Object as _;

use super::sections::{Symbol, build_of, mini_debug_info, parse, supplement_of, symbols_of};
use super::{Build, Frame};

/// The library's clock is behind by up to one tick of the kernel's, which is at most 10 ms.
const CLOCK_LAG: Duration = Duration::from_millis(11);

/// Where to look for modules and their debug information.
#[derive(clap::Args, Clone, Default)]
pub struct Search {
    /// Also look here for programs, libraries and debug files, by name or under .build-id; may be repeated
    #[arg(long, value_name = "DIR", value_parser = folder)]
    debug_dir: Vec<PathBuf>,
    /// Take the paths of modules, and /usr/lib/debug, to be under this folder
    #[arg(long, value_name = "DIR", value_parser = folder)]
    sysroot: Option<PathBuf>,
    /// A running process's executable, which may have no other name any more.
    #[arg(skip)]
    program: Option<PathBuf>,
}

fn folder(text: &str) -> Result<PathBuf, String> {
    fs::read_dir(text).map(|_| text.into()).map_err(|error| error.to_string())
}

/// What matters here of a program, a library or a debug file.
struct Elf {
    path: PathBuf,
    /// `Unknown` if it has no build id.
    build: Build,
    /// The name and the CRC of its debug file.
    link: Option<(String, u32)>,
    /// The path and the build id of the file that has what it shares with other debug files.
    supplement: Option<(PathBuf, Build)>,
    has_lines: bool,
    symbols: Vec<Symbol>,
}

impl Elf {
    fn read(path: PathBuf) -> Option<Self> {
        parse(&path.clone(), |file| {
            let mut symbols = symbols_of(file);
            symbols.extend(mini_debug_info(file).unwrap_or_default());
            let link = file.gnu_debuglink().ok().flatten();
            let link = link.map(|(name, crc)| (String::from_utf8_lossy(name).into(), crc));
            let (build, supplement) = (build_of(file), supplement_of(file));
            Self { path, build, link, supplement, has_lines: file.has_debug_symbols(), symbols }
        })
    }

    /// `is_copy` says that the file was brought here from where it ran.
    fn is(&self, build: &Build, is_copy: bool) -> bool {
        match build {
            Build::Unknown => true,
            Build::Id(_) => self.build == *build,
            Build::LoadedBy(time) => {
                let is_older = |status: fs::Metadata| {
                    // Renaming an older file into place changes only the second of these.
                    let written = (status.mtime(), status.mtime_nsec());
                    let changed = (status.ctime(), status.ctime_nsec());
                    let limit = time.saturating_add(CLOCK_LAG);
                    let limit = (limit.as_secs() as i64, limit.subsec_nanos().into());
                    written <= limit && (is_copy || changed <= limit)
                };
                self.build == Build::Unknown && self.path.metadata().is_ok_and(is_older)
            }
        }
    }
}

fn has_build(file: &Path, build: &Build) -> bool {
    parse(file, build_of).as_ref() == Some(build)
}

/// Where debuginfod's clients keep what they have fetched, in a folder for each build id.
fn debuginfod_caches() -> impl Iterator<Item = PathBuf> {
    let places = [
        ("DEBUGINFOD_CACHE_PATH", ""),
        ("HOME", ".debuginfod_client_cache"),
        ("XDG_CACHE_HOME", "debuginfod_client"),
        ("HOME", ".cache/debuginfod_client"),
    ];
    places
        .into_iter()
        .filter_map(|(variable, rest)| Some(Path::new(&env::var_os(variable)?).join(rest)))
}

/// `path` with `folder` as its root.
fn under(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

impl Search {
    /// For a running process, with its root. Debug files may be on either side of that.
    pub fn of_process(root: Option<PathBuf>, program: Option<PathBuf>) -> Self {
        Self { debug_dir: vec!["/usr/lib/debug".into()], sysroot: root, program }
    }

    fn rooted(&self, path: &Path) -> PathBuf {
        self.sysroot.as_ref().map_or_else(|| path.into(), |root| under(root, path))
    }

    fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.debug_dir.iter().cloned().chain([self.rooted(Path::new("/usr/lib/debug"))])
    }

    /// Where a copy of a module, or its debug file, may be under the module's own name.
    fn namesakes(&self, path: &Path) -> Vec<PathBuf> {
        let name = path.file_name().unwrap_or_default();
        let copies = self.debug_dir.iter().flat_map(|dir| [under(dir, path), dir.join(name)]);
        let with_debug_file = |copy: PathBuf| {
            let mut debug = copy.clone().into_os_string();
            debug.push(".debug");
            [copy, debug.into()]
        };
        copies.flat_map(with_debug_file).collect()
    }

    /// Where files with this build id may be.
    fn places_by_build_id(&self, path: &Path, build: &Build) -> Vec<PathBuf> {
        let Build::Id(id) = build else { return Vec::new() };
        let (first, rest) = id.split_at_checked(2).unwrap_or_default();
        let indexed =
            self.debug_folders().map(|d| d.join(format!(".build-id/{first}/{rest}.debug")));
        let entries = self.debug_dir.iter().flat_map(fs::read_dir).flatten().flatten();
        let cached = debuginfod_caches()
            .flat_map(|cache| ["debuginfo", "executable"].map(|name| cache.join(id).join(name)));
        indexed.chain(self.namesakes(path)).chain(entries.map(|e| e.path())).chain(cached).collect()
    }

    /// A debug file with this build id.
    fn by_build_id(&self, path: &Path, build: &Build) -> Option<Elf> {
        let same =
            self.places_by_build_id(path, build).into_iter().filter(|file| has_build(file, build));
        // A stripped file that is not under the module's name still has some symbols.
        let (full, stripped): (Vec<_>, _) = same.filter_map(Elf::read).partition(|f| f.has_lines);
        full.into_iter().chain(stripped).next()
    }

    /// The debug file that `.gnu_debuglink` names, looked for where debuggers do.
    fn by_link(&self, path: &Path, module: &Elf) -> Option<Elf> {
        let (name, crc) = module.link.as_ref()?;
        // The loader knows a library by a symbolic link, which may be in another folder.
        let real = fs::canonicalize(&module.path).ok()?;
        let root = self.sysroot.as_ref().and_then(|root| fs::canonicalize(root).ok());
        let unrooted = root.and_then(|root| real.strip_prefix(root).ok()).unwrap_or(&real);
        let (here, there) =
            ([module.path.parent()?, real.parent()?], [path.parent()?, unrooted.parent()?]);
        let beside = here.into_iter().flat_map(|here| [here.into(), here.join(".debug")]);
        let folders = self
            .debug_folders()
            .flat_map(|folder| [under(&folder, there[0]), under(&folder, there[1]), folder]);
        let mut candidates = beside.chain(folders).map(|folder| folder.join(name));
        let has_crc = |file: &PathBuf| {
            file.is_file() && fs::read(file).is_ok_and(|bytes| crc32fast::hash(&bytes) == *crc)
        };
        Elf::read(candidates.find(has_crc)?)
    }

    /// The supplement of a debug file. A relative path starts where that file really is.
    fn supplement(&self, file: &Elf) -> Option<PathBuf> {
        let (path, build) = file.supplement.as_ref()?;
        let named = fs::canonicalize(&file.path).ok()?.parent()?.join(path);
        let moved = path
            .strip_prefix("/usr/lib/debug")
            .into_iter()
            .flat_map(|rest| self.debug_folders().map(move |folder| folder.join(rest)));
        let places = [self.rooted(&named), named].into_iter().chain(moved);
        places.chain(self.places_by_build_id(path, build)).find(|place| has_build(place, build))
    }

    pub(super) fn open(&self, name: &str, build: &Build) -> Module {
        // The library marks a module from whose path it has since loaded another build.
        let marked = name.rsplit_once("[replaced:").filter(|_| matches!(build, Build::Id(_)));
        let path = Path::new(marked.map_or(name, |(path, _)| path));
        // What the user gave goes first, since without a build id the first file is taken.
        let mut candidates = self.namesakes(path);
        candidates
            .insert(if self.sysroot.is_some() { 0 } else { candidates.len() }, self.rooted(path));
        if matches!(build, Build::Id(_)) {
            candidates.extend(self.program.iter().cloned().chain([path.into()]));
        }
        let mut is_mismatched = false;
        let module = candidates.into_iter().filter_map(Elf::read).find(|file| {
            let is_right = file.is(build, file.path != path);
            is_mismatched |= !is_right;
            is_right
        });
        let separate = match &module {
            Some(module) if module.has_lines => None,
            Some(module) => {
                let full = self.by_build_id(path, &module.build).filter(|file| file.has_lines);
                full.or_else(|| self.by_link(path, module))
            }
            None => self.by_build_id(path, build),
        };
        let files = Vec::from_iter(module.into_iter().chain(separate));
        let debug = files
            .last()
            .and_then(|file| Loader::new_with_sup(&file.path, self.supplement(file)).ok());
        let problem = if is_mismatched { Problem::Changed } else { Problem::Missing };
        let problem = files.is_empty().then_some(problem);
        let mut symbols = Vec::from_iter(files.into_iter().flat_map(|file| file.symbols));
        symbols.sort();
        Module { debug, symbols, problem }
    }
}

/// All that is known of one build of a module.
pub(super) struct Module {
    debug: Option<Loader>,
    /// In order.
    symbols: Vec<Symbol>,
    /// It is kept until the user has been told.
    problem: Option<Problem>,
}

pub(super) enum Problem {
    Missing,
    /// Only another build was found.
    Changed,
}

impl Module {
    pub(super) fn changed() -> Self {
        Self { debug: None, symbols: Vec::new(), problem: Some(Problem::Changed) }
    }

    pub(super) fn take_problem(&mut self) -> Option<Problem> {
        self.problem.take()
    }

    pub(super) fn debug(&self) -> Option<&Loader> {
        self.debug.as_ref()
    }

    pub(super) fn symbol(&self, offset: u64) -> Option<&str> {
        self.aliases(offset).next()
    }

    /// All the names of the function that has this offset.
    pub(super) fn aliases(&self, offset: u64) -> impl Iterator<Item = &str> {
        let after = self.symbols.partition_point(|symbol| symbol.0 <= offset);
        let around = self.symbols[..after].iter().rev();
        around.map_while(move |(start, size, name)| (offset - start < *size).then_some(&**name))
    }

    /// Whether the frame's function starts elsewhere in these files. Without a build id or a time,
    /// that is the only sign of a rebuild.
    pub(super) fn contradicts(&self, frame: &Frame) -> bool {
        let Some((name, into)) = &frame.symbol else { return false };
        let start = frame.offset.wrapping_sub(*into);
        let first = self.symbols.partition_point(|symbol| symbol.0 < start);
        let mut there = self.symbols[first..].iter().take_while(|symbol| symbol.0 == start);
        // A debug file has a symbol's version in its name.
        let is_it = |symbol: &Symbol| symbol.2.split('@').next() == Some(name) && *into < symbol.1;
        !self.symbols.is_empty() && !there.any(is_it)
    }
}
