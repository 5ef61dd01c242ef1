//! A loaded module's symbols and relocations.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use libc::Elf64_Sym;

use crate::inspect::stack::module::Module;
use crate::inspect::stack::symbol::{DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, Dynamic};

const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;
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
    pub(super) text: &'a [u8],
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
    bias: usize,
    symbols: *const Elf64_Sym,
    names: *const c_char,
    hashes: Option<*const u32>,
    /// In a module with only the older hash table, which is not worth using.
    unhashed: usize,
    versions: Option<*const u16>,
    /// Those that may name a symbol: for data, and for calls.
    relocations: [&'a [Relocation]; 2],
}

/// The place of a symbol in its module's table.
#[derive(Clone, Copy)]
pub(super) struct ElfIndex(usize);

impl<'a> Tables<'a> {
    pub(super) fn of(module: &Module<'a>) -> Option<Self> {
        let dynamic = Dynamic::of(module);
        let list = |table, size| {
            let count = dynamic.value(size).filter(|&size| size != 0)? / size_of::<Relocation>();
            // SAFETY: both supported processors have only this form of relocation.
            Some(unsafe { core::slice::from_raw_parts(dynamic.table(table)?, count) })
        };
        let relative = dynamic.value(DT_RELACOUNT).unwrap_or(0);
        let data = list(DT_RELA, DT_RELASZ).and_then(|all: &[_]| all.get(relative..));
        let hashes = dynamic.table(DT_GNU_HASH);
        let older = dynamic.table::<u32>(DT_HASH).filter(|_| hashes.is_none());
        Some(Self {
            bias: module.bias(),
            symbols: dynamic.table(DT_SYMTAB)?,
            names: dynamic.table(DT_STRTAB)?,
            hashes,
            // SAFETY: that table's second word is the number of symbols.
            unhashed: older.map_or(0, |table| unsafe { *table.add(1) } as usize),
            versions: dynamic.table(DT_VERSYM),
            relocations: [data, list(DT_JMPREL, DT_PLTRELSZ)].map(Option::unwrap_or_default),
        })
    }

    pub(super) fn symbols_address(&self) -> usize {
        self.symbols.addr()
    }

    fn symbol(&self, index: ElfIndex) -> *mut Elf64_Sym {
        self.symbols.wrapping_add(index.0).cast_mut()
    }

    pub(super) fn name(&self, index: ElfIndex) -> &'a [u8] {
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

    /// The address that a new program gets for a function of this module.
    pub(super) fn resolve(&self, name: ElfName) -> Option<usize> {
        // SAFETY: each symbol has a version, if any has. A resolver takes the processor's
        // capabilities, or nothing.
        unsafe {
            let is_current =
                |i: &ElfIndex| self.versions.is_none_or(|v| *v.add(i.0) < VERSYM_HIDDEN);
            let symbol = *self.symbol(self.definitions(name).find(is_current)?);
            let address = self.bias.wrapping_add(symbol.st_value as usize);
            if symbol.st_info & 0xf != STT_GNU_IFUNC {
                return Some(address);
            }
            let resolver = core::mem::transmute::<usize, extern "C" fn(u64) -> usize>(address);
            Some(resolver(libc::getauxval(libc::AT_HWCAP)))
        }
    }

    /// Makes every version of a symbol stand for `function`, which an `IFUNC` can only with a
    /// `resolver`. That is one store for each, so a thread that is binding it gets the old or the new.
    ///
    /// # Safety
    /// The table is writable, and the function can stand in for the symbol.
    pub(super) unsafe fn redefine(&self, name: ElfName, function: usize, resolver: Option<usize>) {
        for index in self.definitions(name) {
            let symbol = self.symbol(index);
            // SAFETY: the entry is aligned and writable.
            unsafe {
                let is_indirect = (*symbol).st_info & 0xf == STT_GNU_IFUNC;
                let Some(address) = (if is_indirect { resolver } else { Some(function) }) else {
                    continue;
                };
                let value = AtomicU64::from_ptr(&raw mut (*symbol).st_value);
                value.store(address.wrapping_sub(self.bias) as u64, Relaxed);
            }
        }
    }

    /// The words that are bound to a symbol's very address, at once or lazily, with that symbol.
    pub(super) fn slots(&self) -> impl Iterator<Item = (&'a AtomicUsize, ElfIndex)> {
        self.relocations.into_iter().flatten().filter_map(|relocation| {
            let (address, index) =
                (self.bias.wrapping_add(relocation.offset), relocation.info >> 32);
            let is_slot = index != 0 && relocation.addend == 0 && address.is_multiple_of(8);
            // SAFETY: the loader wrote here, and an aligned word lies within one page.
            is_slot.then(|| (unsafe { &*(address as *const AtomicUsize) }, ElfIndex(index)))
        })
    }
}
