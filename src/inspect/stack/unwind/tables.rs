//! Finds the entry of `.eh_frame` that describes an instruction.

use super::reader::Reader;
use crate::inspect::stack::known::KnownModule;

/// The encoding of the search table that every linker writes: 32 bits, relative to the header.
const TABLE_ENCODING: u8 = 0x3b;

/// The unwind tables of one module. It stays loaded while its code is on our stack.
#[derive(Clone, Copy)]
pub(super) struct Tables {
    /// The address of `.eh_frame_hdr`, or zero.
    header: usize,
}

/// A function's description (an FDE), with what it shares with others (its CIE).
pub(super) struct FrameEntry {
    pub(super) function: usize,
    pub(super) code_alignment: u64,
    pub(super) data_alignment: i64,
    pub(super) return_register: u64,
    pub(super) encoding: u8,
    pub(super) shared_program: Reader,
    pub(super) program: Reader,
}

impl Tables {
    pub(super) fn of(module: &KnownModule) -> Self {
        Self { header: module.unwind_header }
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

    pub(super) fn entry(&self, instruction: usize) -> Option<FrameEntry> {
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
        Some(FrameEntry {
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
