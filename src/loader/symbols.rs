//! A loaded module's symbols and relocations, from memory alone.
//!
//! `dladdr` and `dlsym` would do, but they wait for a lock that `dlopen` holds while constructors
//! run, and those may be waiting for the thread that has a fault to report.

use core::ffi::{CStr, c_char};

use libc::Elf64_Sym;

use super::dynamic::Dynamic;

const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_STRSZ: usize = 10;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version that is kept only for old programs.
const VERSYM_HIDDEN: u16 = 0x8000;

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The symbol's index is the upper half.
    info: usize,
    addend: usize,
}

/// A symbol's name, with the hash that modules file it under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ElfName<'a> {
    hash: u32,
    text: &'a [u8],
}

impl<'a> ElfName<'a> {
    pub(super) const fn new(text: &'a [u8]) -> Self {
        let (mut hash, mut rest) = (5381u32, text);
        while let [byte, others @ ..] = rest {
            (hash, rest) = (hash.wrapping_mul(33).wrapping_add(*byte as u32), others);
        }
        Self { hash, text }
    }
}

/// The tables that the loader itself relies on, which are therefore sound.
pub(super) struct Tables<'a> {
    dynamic: Dynamic<'a>,
    symbols: *const Elf64_Sym,
    names: *const c_char,
    hashes: Option<*const u32>,
    /// In a module with only the older hash table, which is not worth using.
    unhashed: usize,
    versions: Option<*const u16>,
}

/// The place of a symbol in its module's table.
#[derive(Clone, Copy)]
struct ElfIndex(usize);

impl<'a> Tables<'a> {
    pub(super) fn new(dynamic: Dynamic<'a>) -> Option<Self> {
        let hashes = dynamic.table(DT_GNU_HASH);
        let older = dynamic.table::<u32>(DT_HASH).filter(|_| hashes.is_none());
        Some(Self {
            symbols: dynamic.table(DT_SYMTAB)?,
            names: dynamic.table(DT_STRTAB)?,
            hashes,
            // SAFETY: that table's second word is the number of symbols.
            unhashed: older.map_or(0, |table| unsafe { *table.add(1) } as usize),
            versions: dynamic.table(DT_VERSYM),
            dynamic,
        })
    }

    /// A function that only libc defines, and that nobody has reason to wrap, shows which module that is.
    pub(super) fn is_libc(&self) -> bool {
        self.defines(const { ElfName::new(b"__ctype_b_loc") })
    }

    fn symbol(&self, index: ElfIndex) -> *mut Elf64_Sym {
        self.symbols.wrapping_add(index.0).cast_mut()
    }

    fn name(&self, index: ElfIndex) -> &'a [u8] {
        // SAFETY: an index comes from these tables, and a name is a C string.
        unsafe { CStr::from_ptr(self.names.add((*self.symbol(index)).st_name as usize)) }.to_bytes()
    }

    /// The first symbol in the hash table's chain for `hash`, and the hashes from there on.
    fn chain(&self, hash: usize) -> Option<(usize, *const u32)> {
        let table = self.hashes?;
        // SAFETY: this follows the table's layout, as the loader does for every lookup.
        unsafe {
            let [buckets, first, filter_words] = [0, 1, 2].map(|at| *table.add(at) as usize);
            let filter = table.add(4).cast::<u64>().add((hash / 64) & (filter_words - 1));
            if filter.read_unaligned() >> (hash % 64) & 1 == 0 {
                return None;
            }
            let starts = table.add(4 + 2 * filter_words);
            let index = *starts.add(hash.checked_rem(buckets)?) as usize;
            (index != 0).then(|| (index, starts.add(buckets + index - first)))
        }
    }

    /// Each version of a symbol that the module defines.
    fn definitions(&self, name: ElfName) -> impl Iterator<Item = ElfIndex> {
        // SAFETY: the lowest bit of a hash marks the end of its chain, and each has a symbol.
        unsafe {
            let next = |&(index, hash): &(usize, *const u32)| {
                (*hash & 1 == 0).then(|| (index + 1, hash.add(1)))
            };
            core::iter::successors(self.chain(name.hash as usize), next)
                .filter(move |&(_, hash)| *hash | 1 == name.hash | 1)
                .map(|(index, _)| ElfIndex(index))
                .chain((0..self.unhashed).map(ElfIndex))
                .filter(move |&i| (*self.symbol(i)).st_shndx != 0 && self.name(i) == name.text)
        }
    }

    pub(super) fn defines(&self, name: ElfName) -> bool {
        self.definitions(name).next().is_some()
    }

    pub(super) fn imports(&self, names: &[&str]) -> bool {
        // SAFETY: the hash table's second word is the number of symbols that it leaves out, which come first.
        // A symbol's name is a C string.
        unsafe {
            let count = self.hashes.map_or(self.unhashed, |table| *table.add(1) as usize);
            let first_byte =
                |index| *self.names.add((*self.symbol(index)).st_name as usize).cast::<u8>();
            let is_named = |index, name: &str| {
                name.bytes().next() == Some(first_byte(index))
                    && self.name(index) == name.as_bytes()
            };
            let mut undefined =
                (0..count).map(ElfIndex).filter(|&i| (*self.symbol(i)).st_shndx == 0);
            undefined.any(|index| names.iter().any(|name| is_named(index, name)))
        }
    }

    /// The address that a new program gets for a function of this module.
    pub(super) fn resolve(&self, name: ElfName) -> Option<usize> {
        // SAFETY: each symbol has a version, if any has. A resolver takes the processor's
        // capabilities, or nothing.
        unsafe {
            let is_current =
                |i: &ElfIndex| self.versions.is_none_or(|v| *v.add(i.0) < VERSYM_HIDDEN);
            let symbol = *self.symbol(self.definitions(name).find(is_current)?);
            let address = self.dynamic.bias.wrapping_add(symbol.st_value as usize);
            if symbol.st_info & 0xf != STT_GNU_IFUNC {
                return Some(address);
            }
            let resolver = core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address);
            Some(resolver(libc::getauxval(libc::AT_HWCAP)))
        }
    }

    /// As [`resolve`](Self::resolve), for a name that is looked up once. It may be a variable's.
    pub(super) fn address_of(&self, name: &str) -> Option<usize> {
        self.resolve(ElfName::new(name.as_bytes()))
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: this follows the tables' layout, as the loader does for every lookup.
        unsafe {
            let Some(table) = self.hashes else { return Some(self.unhashed) };
            let [buckets, first, filter_words] = [0, 1, 2].map(|i| *table.add(i) as usize);
            let starts = table.add(4 + 2 * filter_words);
            let mut last = (0..buckets).map(|i| *starts.add(i) as usize).max()?;
            while *starts.add(buckets + last.checked_sub(first).filter(|_| last != 0)?) & 1 == 0 {
                last += 1;
            }
            Some(last + 1)
        }
    }

    /// The exported function around an instruction, and how far into that it is.
    pub(super) fn function_at(&self, instruction: usize) -> Option<(&'a [u8], usize)> {
        (0..self.symbol_count()?).map(ElfIndex).find_map(|index| {
            // SAFETY: it is an entry of the table.
            let symbol = unsafe { &*self.symbol(index) };
            let into =
                instruction.wrapping_sub(self.dynamic.bias.wrapping_add(symbol.st_value as _));
            let is_function = symbol.st_shndx != 0 && symbol.st_info & 0xf == STT_FUNC;
            (is_function && into < symbol.st_size as usize).then(|| (self.name(index), into))
        })
    }

    /// The words that give the address of each version of a plain function, less the module's bias.
    pub(super) fn values(&self, name: ElfName) -> impl Iterator<Item = *mut u64> {
        let symbols = self.definitions(name).map(|index| self.symbol(index));
        // SAFETY: each is an entry of the table.
        unsafe {
            let plain = symbols.filter(|&symbol| (*symbol).st_info & 0xf != STT_GNU_IFUNC);
            plain.map(|symbol| &raw mut (*symbol).st_value)
        }
    }

    /// Where the loader's tables end. Linkers put them all before the code.
    pub(super) fn end(&self) -> usize {
        let tables = [(DT_STRTAB, DT_STRSZ), (DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)];
        let end = |(at, len)| Some(self.dynamic.table::<u8>(at)?.addr() + self.dynamic.value(len)?);
        tables.into_iter().filter_map(end).max().unwrap_or(0)
    }

    fn relocations(&self, table: usize, size: usize) -> Option<&'a [Relocation]> {
        let count = self.dynamic.value(size).filter(|&size| size != 0)? / size_of::<Relocation>();
        // SAFETY: that is the form and the length of these tables.
        Some(unsafe { core::slice::from_raw_parts(self.dynamic.table(table)?, count) })
    }

    /// The names that the loader binds for the module, wherever they are defined.
    pub(super) fn bound_names(&self) -> impl Iterator<Item = &'a [u8]> {
        let nameless = self.dynamic.value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations(DT_RELA, DT_RELASZ).and_then(|all| all.get(nameless..));
        let all = data.into_iter().chain(self.relocations(DT_JMPREL, DT_PLTRELSZ)).flatten();
        all.map(|relocation| self.name(ElfIndex(relocation.info >> 32)))
    }
}
