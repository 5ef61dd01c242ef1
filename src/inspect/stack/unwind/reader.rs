//! Reads DWARF's encodings from a module's tables.

/// The bytes from `at` up to `end`.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    at: usize,
    end: usize,
}

impl Reader {
    /// # Safety
    /// The bytes that get read must be mapped. They are if `at` is the start of an unwind table of
    /// a module that stays loaded, and the reads follow the table's format.
    pub(super) unsafe fn new(at: usize, end: usize) -> Self {
        Self { at, end }
    }

    pub(super) fn address(&self) -> usize {
        self.at
    }

    pub(super) fn is_empty(&self) -> bool {
        self.at >= self.end
    }

    /// Splits off the next `len` bytes.
    pub(super) fn take(&mut self, len: u64) -> Option<Self> {
        let end = self.at.checked_add(len as usize).filter(|&end| end <= self.end)?;
        Some(Self { at: core::mem::replace(&mut self.at, end), end })
    }

    /// Splits off bytes that follow their own count.
    pub(super) fn block(&mut self) -> Option<Self> {
        let len = self.unsigned()?;
        self.take(len)
    }

    pub(super) fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = self.take(N as u64)?;
        // SAFETY: whoever made the reader vouched for its bytes.
        Some(unsafe { (bytes.at as *const [u8; N]).read() })
    }

    pub(super) fn u8(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_ne_bytes)
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    /// A LEB128 number, and how many bits it had.
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let (mut value, mut bits) = (0, 0);
        loop {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f).checked_shl(bits)?;
            bits += 7;
            if byte < 0x80 {
                return Some((value, bits));
            }
        }
    }

    pub(super) fn unsigned(&mut self) -> Option<u64> {
        Some(self.leb128()?.0)
    }

    pub(super) fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.leb128()?;
        let unused = u64::BITS.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    /// A value in one of the `DW_EH_PE` encodings, absolute or relative to its own place.
    pub(super) fn pointer(&mut self, encoding: u8) -> Option<usize> {
        let base = match encoding & 0x70 {
            0x00 => 0,
            0x10 => self.at,
            _ => return None,
        };
        let value = match encoding & 0x0f {
            0x0 | 0x4 | 0xc => usize::from_ne_bytes(self.bytes()?),
            0x1 => self.unsigned()? as usize,
            0x2 => u16::from_ne_bytes(self.bytes()?) as usize,
            0x3 => self.u32()? as usize,
            0x9 => self.signed()? as usize,
            0xa => i16::from_ne_bytes(self.bytes()?) as usize,
            0xb => self.u32()? as i32 as usize,
            _ => return None,
        };
        Some(base.wrapping_add(value))
    }
}
