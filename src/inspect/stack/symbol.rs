//! Names an instruction by its module and symbol, from memory alone.
//!
//! `dladdr` would do, but it waits for a lock that `dlopen` holds while constructors run, and those
//! may be waiting for the thread that has a fault to report.

use core::ffi::{CStr, c_char};
use core::ops::Range;

use super::{module, unwind};
use crate::inspect::os::file;
use crate::sys::{SetOnce, process};

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

static EXECUTABLE: SetOnce<[u8; 512]> = SetOnce::new();

/// The public part of glibc's `struct link_map`.
#[repr(C)]
struct Loaded {
    bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

/// Where an instruction is.
pub(crate) struct Place<'a> {
    pub(crate) module: &'a [u8],
    /// The addresses of the module.
    pub(crate) range: Range<usize>,
    /// The address in the module's file, as `addr2line` takes it.
    pub(crate) offset: usize,
    /// The exported function around it, and how far into that it is.
    pub(crate) symbol: Option<(&'a [u8], usize)>,
}

/// Notes the executable's path now, since a sandbox may forbid asking later.
pub(crate) fn remember_executable() {
    let mut path = [0; 512];
    // With no interpreter, the link may name the loader, which was run as a command.
    if process::auxiliary_value(libc::AT_BASE) != 0
        && file::read_link(c"/proc/self/exe", &mut path).is_some()
    {
        EXECUTABLE.set(path);
    }
}

fn executable() -> &'static CStr {
    let remembered = EXECUTABLE.get().and_then(|path| CStr::from_bytes_until_nul(path).ok());
    remembered.unwrap_or_else(|| match process::auxiliary_value(libc::AT_EXECFN) {
        0 => c"",
        // SAFETY: the kernel leaves this string on the first stack.
        path => unsafe { CStr::from_ptr(path as *const c_char) },
    })
}

/// Shows `visit` the place of `instruction`, if that is in a module.
pub(crate) fn locate<T>(instruction: usize, visit: impl FnMut(&Place) -> T) -> Option<T> {
    find(instruction, true, visit)
}

/// As [`locate`], without the slow search for a symbol.
pub(crate) fn locate_module<T>(instruction: usize, visit: impl FnMut(&Place) -> T) -> Option<T> {
    find(instruction, false, visit)
}

fn find<T>(instruction: usize, named: bool, mut visit: impl FnMut(&Place) -> T) -> Option<T> {
    // SAFETY: both callers below pass what the loader says of a module that is loaded.
    let mut describe = |loaded: &Loaded, range| unsafe {
        let name = if loaded.name.is_null() { c"" } else { CStr::from_ptr(loaded.name) };
        // A static musl gives the link's name, which would mislead whoever reads the report.
        let is_executable = name.is_empty() || name == c"/proc/self/exe";
        let module = if is_executable { executable() } else { name }.to_bytes();
        let offset = instruction.wrapping_sub(loaded.bias);
        let symbol = if named { loaded.symbol(offset) } else { None };
        visit(&Place { module, range, offset, symbol })
    };
    match unwind::link_map(instruction) {
        Some((entry, range)) => {
            // SAFETY: it is null or the loader's entry for the module.
            unsafe { (entry as *const Loaded).as_ref() }.map(|l| describe(l, range))
        }
        None => module::find_map(|module| {
            module
                .range()
                .contains(&instruction)
                .then(|| describe(&Loaded::of(module), module.range()))
        }),
    }
}

/// Shows `visit` the address of each exported function called `name` whose module also exports
/// the function `beside`, and that module's range. It allocates nothing.
pub fn for_each_definition(name: &str, beside: &str, mut visit: impl FnMut(usize, Range<usize>)) {
    module::find_map(|module| {
        let loaded = Loaded::of(module);
        // SAFETY: the loader keeps the module while it shows it.
        let find = |name: &str| unsafe { loaded.functions()?.find(|f| f.0 == name.as_bytes()) };
        let (_, symbol) = find(beside).and_then(|_| find(name))?;
        visit(loaded.bias.wrapping_add(symbol.st_value as usize), module.range());
        None::<()>
    });
}

impl Loaded {
    fn of(module: &module::Module) -> Self {
        let dynamic = module.segments(libc::PT_DYNAMIC).next().map_or(0, |(range, _)| range.start);
        Self { bias: module.bias(), name: module.name().as_ptr(), dynamic: dynamic as *const _ }
    }

    /// # Safety
    /// `self` describes a loaded module.
    unsafe fn table<T>(&self, wanted: usize) -> Option<*const T> {
        // SAFETY: the dynamic section ends with a tag of zero, where this stops.
        let entries = (0..).map_while(|i| unsafe { self.dynamic.add(i).as_ref() });
        let [_, value] = *entries.take_while(|[tag, _]| *tag != 0).find(|e| e[0] == wanted)?;
        // Some loaders relocate the section, and some leave it as it is in the file.
        Some(if value < self.bias { value + self.bias } else { value } as *const T)
    }

    /// Only the hash tables tell how many symbols there are.
    ///
    /// # Safety
    /// `self` describes a loaded module.
    unsafe fn symbol_count(&self) -> Option<usize> {
        // SAFETY: this follows the tables' layout, as the loader does for every lookup.
        unsafe {
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return Some(*self.table::<u32>(DT_HASH)?.add(1) as usize);
            };
            let [buckets, first, filter_words] = [0, 1, 2].map(|i| *table.add(i) as usize);
            let starts = table.add(4 + 2 * filter_words);
            let mut last = (0..buckets).map(|i| *starts.add(i) as usize).max()?;
            while *starts.add(buckets + last.checked_sub(first).filter(|_| last != 0)?) & 1 == 0 {
                last += 1;
            }
            Some(last + 1)
        }
    }

    /// The exported functions, with their names.
    ///
    /// # Safety
    /// `self` describes a module that stays loaded while it is borrowed.
    unsafe fn functions(&self) -> Option<impl Iterator<Item = (&[u8], &libc::Elf64_Sym)>> {
        if self.dynamic.is_null() {
            return None;
        }
        // SAFETY: these are the tables that the loader itself relies on.
        unsafe {
            let (first, names) = (self.table(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
            let symbols: &[libc::Elf64_Sym] =
                core::slice::from_raw_parts(first, self.symbol_count()?);
            let defined = symbols.iter().filter(|s| s.st_info & 0xf == STT_FUNC && s.st_shndx != 0);
            Some(
                defined.map(move |s| (CStr::from_ptr(names.add(s.st_name as usize)).to_bytes(), s)),
            )
        }
    }

    /// # Safety
    /// As for [`functions`](Self::functions).
    unsafe fn symbol(&self, offset: usize) -> Option<(&[u8], usize)> {
        // SAFETY: the contract is the same.
        unsafe { self.functions() }?.find_map(|(name, symbol)| {
            let into = offset.wrapping_sub(symbol.st_value as usize);
            (into < symbol.st_size as usize).then_some((name, into))
        })
    }
}
