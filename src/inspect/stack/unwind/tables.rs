//! Finds the entry of `.eh_frame` that describes an instruction.

use core::ffi::c_int;
use core::ops::Range;

use super::super::module;
use super::GOLDEN;
use super::reader::Reader;

/// The encoding of the search table that every linker writes: 32 bits, relative to the header.
const TABLE_ENCODING: u8 = 0x3b;

/// The unwind tables of one module. It stays loaded while its code is on our stack.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    start: usize,
    end: usize,
    /// The address of `.eh_frame_hdr`, or zero.
    header: usize,
}

/// A function's description (an FDE), with what it shares with others (its CIE).
pub(super) struct Entry {
    pub(super) function: usize,
    pub(super) code_alignment: u64,
    pub(super) data_alignment: i64,
    pub(super) return_register: u64,
    pub(super) encoding: u8,
    pub(super) shared_program: Reader,
    pub(super) program: Reader,
}

/// glibc's `struct dl_find_object`.
#[derive(Default)]
#[repr(C)]
struct Object {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    header: usize,
    reserved: [u64; 7],
}

/// `_dl_find_object`, which takes no lock, if libc has it.
fn lock_free_lookup() -> Option<unsafe extern "C" fn(usize, *mut Object) -> c_int> {
    let function;
    // SAFETY: this reads the address of a weak symbol, which is null before glibc 2.35.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            ".weak _dl_find_object",
            "mov {}, qword ptr [rip + _dl_find_object@GOTPCREL]",
            out(reg) function,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            ".weak _dl_find_object",
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
            out(reg) function,
            options(pure, nomem, nostack, preserves_flags),
        );
        core::mem::transmute::<usize, _>(function)
    }
}

/// The loader's entry for the module around `instruction`, or zero, and the module's addresses;
/// `None` if libc can't say without a lock.
pub(crate) fn link_map(instruction: usize) -> Option<(usize, Range<usize>)> {
    let mut object = Object::default();
    // SAFETY: any address is allowed, and `object` has the layout that glibc fills in.
    let found = unsafe { lock_free_lookup()?(instruction, &mut object) } == 0;
    Some((if found { object.link_map } else { 0 }, object.start..object.end))
}

impl Tables {
    pub(super) const NONE: Self = Self { start: 0, end: 0, header: 0 };

    pub(super) fn around(instruction: usize) -> Self {
        let Some(lookup) = lock_free_lookup() else { return Self::by_search(instruction) };
        let mut object = Object::default();
        // SAFETY: any address is allowed, and `object` has the layout that glibc fills in.
        match unsafe { lookup(instruction, &mut object) } {
            0 => Self { start: object.start, end: object.end, header: object.header },
            _ => Self::NONE,
        }
    }

    fn by_search(instruction: usize) -> Self {
        let found = module::find_map(|module| {
            let range = Some(module.range()).filter(|range| range.contains(&instruction))?;
            let header = module.segments(libc::PT_GNU_EH_FRAME).next();
            let header = header.map_or(0, |(header, _)| header.start);
            Some(Self { start: range.start, end: range.end, header })
        });
        found.unwrap_or(Self::NONE)
    }

    pub(super) fn cover(&self, instruction: usize) -> bool {
        (self.start..self.end).contains(&instruction)
    }

    /// Tells this module from another that was loaded at the same address earlier.
    pub(super) fn identity(&self) -> usize {
        (self.header.rotate_left(32) ^ self.end).wrapping_mul(GOLDEN)
    }

    fn read(address: usize) -> Reader {
        // SAFETY: the address is the header's, or one that the tables give.
        unsafe { Reader::new(address, usize::MAX) }
    }

    /// The body of the CIE or FDE at `address`.
    fn record(address: usize) -> Option<Reader> {
        let mut reader = Self::read(address);
        let len = reader.u32().filter(|&len| len != u32::MAX)?;
        reader.take(len.into())
    }

    /// The address of the last FDE that starts at or before `instruction`.
    fn search(&self, instruction: usize) -> Option<usize> {
        let mut header = (self.header != 0).then(|| Self::read(self.header))?;
        let [1, section_encoding, count_encoding, TABLE_ENCODING] = header.bytes()? else {
            return None;
        };
        header.pointer(section_encoding)?;
        let (mut low, mut high) = (0, header.pointer(count_encoding)?);
        let cell = |index: usize| {
            let offset = Self::read(header.address() + 4 * index).u32()? as i32;
            Some(self.header.wrapping_add_signed(offset as isize))
        };
        while low < high {
            let middle = low.midpoint(high);
            if cell(2 * middle)? <= instruction { low = middle + 1 } else { high = middle }
        }
        cell(2 * low.checked_sub(1)? + 1)
    }

    pub(super) fn entry(&self, instruction: usize) -> Option<Entry> {
        let mut own = Self::record(self.search(instruction)?)?;
        let mut shared = Self::record(own.address().checked_sub(own.u32()? as usize)?)?;
        let (0, version @ (1 | 3)) = (shared.u32()?, shared.u8()?) else { return None };
        let mut letters = shared;
        while shared.u8()? != 0 {}
        let (code_alignment, data_alignment) = (shared.unsigned()?, shared.signed()?);
        let return_register = if version == 1 { shared.u8()?.into() } else { shared.unsigned()? };

        let augmented = letters.u8()? == b'z';
        let encoding = if augmented { address_encoding(letters, shared.block()?)? } else { 0 };
        let function = own.pointer(encoding)?;
        if instruction.wrapping_sub(function) >= own.pointer(encoding & 0x0f)? {
            return None;
        }
        if augmented {
            own.block()?;
        }
        Some(Entry {
            function,
            code_alignment,
            data_alignment,
            return_register,
            encoding,
            shared_program: shared,
            program: own,
        })
    }
}

/// Finds the encoding of addresses in a CIE's augmentation, whose `letters` describe its `data`.
fn address_encoding(mut letters: Reader, mut data: Reader) -> Option<u8> {
    loop {
        match letters.u8()? {
            0 => return Some(0),
            b'R' => return data.u8(),
            b'L' => _ = data.u8()?,
            b'P' => {
                let encoding = data.u8()?;
                data.pointer(encoding & 0x0f)?;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(target_env = "musl", ignore = "musl has no unwind tables")]
    fn the_search_for_older_libcs_finds_the_same_tables() {
        for code in [libc::qsort as *const () as usize, Tables::read as *const () as usize] {
            let (searched, looked_up) = (Tables::by_search(code), Tables::around(code));
            assert_eq!(searched.header, looked_up.header);
            assert!(searched.entry(code).is_some());
        }
        assert!(Tables::by_search(8).entry(8).is_none());
    }
}
