//! The symbols that modules export, from memory alone.
//!
//! `dladdr` and `dlsym` would do, but they wait for a lock that `dlopen` holds while constructors
//! run, and those may be waiting for the thread that has a fault to report.

use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::ops::Range;

use libc::Elf64_Sym;

use super::module::{self, Module};

pub(crate) const DT_HASH: usize = 4;
pub(crate) const DT_STRTAB: usize = 5;
pub(crate) const DT_SYMTAB: usize = 6;
pub(crate) const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

/// The dynamic section of a module.
pub(crate) struct Dynamic<'a> {
    pub(crate) bias: usize,
    entries: *const [usize; 2],
    module: PhantomData<&'a ()>,
}

/// Shows `visit` the address of each exported function called `name` whose module also exports
/// the function `beside`, and that module's range. It allocates nothing.
pub fn for_each_definition(name: &str, beside: &str, mut visit: impl FnMut(usize, Range<usize>)) {
    module::find_map(|module| {
        let dynamic = Dynamic::of(module);
        visit(dynamic.address_of(beside).and_then(|_| dynamic.address_of(name))?, module.range());
        None::<()>
    });
}

impl<'a> Dynamic<'a> {
    /// # Safety
    /// `section` is zero, or the dynamic section of a module with this bias that stays loaded
    /// during `'a`.
    pub(crate) unsafe fn new(bias: usize, section: usize) -> Self {
        Self { bias, entries: section as *const _, module: PhantomData }
    }

    pub(crate) fn of(module: &Module<'a>) -> Self {
        let section = module.segments(libc::PT_DYNAMIC).next().map_or(0, |(range, _)| range.start);
        // SAFETY: the module's own headers say so.
        unsafe { Self::new(module.bias(), section) }
    }

    pub(crate) fn value(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the section ends with a tag of zero, where this stops.
        let entries = (0..).map_while(|i| unsafe { self.entries.add(i).as_ref() });
        Some(entries.take_while(|[tag, _]| *tag != 0).find(|[tag, _]| *tag == wanted)?[1])
    }

    pub(crate) fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.value(tag)?;
        // Some loaders relocate the section, and some leave it as it is in the file.
        Some(if value < self.bias { value + self.bias } else { value } as *const T)
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<usize> {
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

    fn definitions(&self) -> Option<impl Iterator<Item = &'a Elf64_Sym> + use<'a>> {
        let (first, count) = (self.table(DT_SYMTAB)?, self.symbol_count()?);
        // SAFETY: this is the table that the loader itself relies on.
        let symbols: &[Elf64_Sym] = unsafe { core::slice::from_raw_parts(first, count) };
        Some(symbols.iter().filter(|symbol| symbol.st_shndx != 0))
    }

    /// The address of the function or variable that is exported as `name`.
    pub(super) fn address_of(&self, name: &str) -> Option<usize> {
        let names = self.table::<c_char>(DT_STRTAB)?;
        // SAFETY: a symbol's name is a C string in that table.
        let name_of = |s: &Elf64_Sym| unsafe { CStr::from_ptr(names.add(s.st_name as usize)) };
        let symbol = self.definitions()?.find(|s| name_of(s).to_bytes() == name.as_bytes())?;
        Some(self.bias.wrapping_add(symbol.st_value as usize))
    }

    /// The exported function around an instruction, and how far into that it is.
    pub(super) fn function_at(&self, instruction: usize) -> Option<(&'a [u8], usize)> {
        let into =
            |s: &Elf64_Sym| instruction.wrapping_sub(self.bias.wrapping_add(s.st_value as _));
        let has = |s: &&Elf64_Sym| s.st_info & 0xf == STT_FUNC && into(s) < s.st_size as usize;
        let (symbol, names) = (self.definitions()?.find(has)?, self.table::<c_char>(DT_STRTAB)?);
        // SAFETY: a symbol's name is a C string in that table.
        let name = unsafe { CStr::from_ptr(names.add(symbol.st_name as usize)) };
        Some((name.to_bytes(), into(symbol)))
    }
}
