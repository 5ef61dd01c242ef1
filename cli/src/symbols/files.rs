//! Finds the files that describe a module, and makes sure that they are of the build that ran.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use addr2line::Loader;
use object::{Object as _, ObjectSymbol};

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
    has_lines: bool,
    symbols: Vec<Symbol>,
}

/// Start, size and name. Sizes keep a stripped function from taking its neighbour's name.
type Symbol = (u64, u64, String);

type Object<'a> = object::File<'a, &'a object::ReadCache<File>>;

/// Opens nothing but a regular file, since a log can name any path.
fn parse<T>(path: &Path, read: impl FnOnce(&Object) -> T) -> Option<T> {
    let data = object::ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    Some(read(&object::File::parse(&data).ok()?))
}

fn build_of(file: &Object) -> Build {
    file.build_id().ok().flatten().map_or(Build::Unknown, Build::of)
}

impl Elf {
    fn read(path: PathBuf) -> Option<Self> {
        parse(&path.clone(), |file| {
            let symbols = (file.symbols().chain(file.dynamic_symbols()))
                .filter(|symbol| symbol.is_definition() && symbol.size() != 0)
                .filter_map(|s| Some((s.address(), s.size(), s.name().ok()?.to_owned())))
                .collect();
            let link = file.gnu_debuglink().ok().flatten();
            let link = link.map(|(name, crc)| (String::from_utf8_lossy(name).into(), crc));
            Self { path, build: build_of(file), link, has_lines: file.has_debug_symbols(), symbols }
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

/// `path` with `folder` as its root.
fn under(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

impl Search {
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

    /// A debug file with this build id.
    fn by_build_id(&self, path: &Path, build: &Build) -> Option<Elf> {
        let Build::Id(id) = build else { return None };
        let (first, rest) = id.split_at_checked(2)?;
        let indexed =
            self.debug_folders().map(|d| d.join(format!(".build-id/{first}/{rest}.debug")));
        let entries = self.debug_dir.iter().flat_map(fs::read_dir).flatten().flatten();
        let candidates = indexed.chain(self.namesakes(path)).chain(entries.map(|e| e.path()));
        let same = candidates.filter(|file| parse(file, build_of).as_ref() == Some(build));
        // A stripped file that is not under the module's name still has some symbols.
        let (full, stripped): (Vec<_>, _) = same.filter_map(Elf::read).partition(|f| f.has_lines);
        full.into_iter().chain(stripped).next()
    }

    /// The debug file that `.gnu_debuglink` names, looked for where debuggers do.
    fn by_link(&self, path: &Path, module: &Elf) -> Option<Elf> {
        let ((name, crc), here) = (module.link.as_ref()?, module.path.parent()?);
        let there = path.parent()?;
        let folders = self.debug_folders().flat_map(|folder| [under(&folder, there), folder]);
        let mut candidates =
            [here.into(), here.join(".debug")].into_iter().chain(folders).map(|f| f.join(name));
        let has_crc = |file: &PathBuf| {
            file.is_file() && fs::read(file).is_ok_and(|bytes| crc32fast::hash(&bytes) == *crc)
        };
        Elf::read(candidates.find(has_crc)?)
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
            candidates.push(path.into());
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
        let debug = files.last().and_then(|file| Loader::new(&file.path).ok());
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
