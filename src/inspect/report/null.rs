//! Finds where a null pointer was read from.
//!
//! A freed block is wiped, so a virtual call on a deleted object reads a null pointer to its table,
//! and faults near address zero. A freed block that a register merely points to would prove nothing,
//! and unoptimised code leaves none there. So this retraces the loads just before the fault.

use core::ops::RangeInclusive;

use crate::os::context::Context;
use crate::os::probe;

/// Nothing is mapped this close to zero, on either side.
const NEAR: usize = 64 << 10;
/// How far before the faulting instruction the pointer may have been read.
const REACH: usize = 32;
/// The most loads in a chain that are retraced.
const LONGEST_CHAIN: usize = 4;

const DECODER: Decoder = if cfg!(target_arch = "aarch64") { AARCH64 } else { X86_64 };
const X86_64: Decoder = Decoder { lengths: 3..=8, decode: decode_x86_64 };
const AARCH64: Decoder = Decoder { lengths: 4..=4, decode: decode_aarch64 };

struct Decoder {
    lengths: RangeInclusive<usize>,
    /// Gives the load that is exactly these bytes.
    decode: fn(&[u8]) -> Option<Load>,
}

/// An instruction that reads a word into a register. Registers have the processor's own numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Load {
    target: u8,
    base: Base,
    offset: isize,
    /// It takes the address itself, and reads nothing.
    is_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    Register(u8),
    NextInstruction,
    /// The start of the 4 KiB that the instruction is in.
    Page,
}

/// `mov` and `lea` of 64 bits, with no index register.
fn decode_x86_64(code: &[u8]) -> Option<Load> {
    let &[rex @ (0x48 | 0x49 | 0x4c | 0x4d), opcode @ (0x8b | 0x8d), form, ref rest @ ..] = code
    else {
        return None;
    };
    let (mode, low) = (form >> 6, form & 7);
    // `rsp` and `r12` take one more byte.
    let rest = if low == 4 { rest.strip_prefix(&[0x24])? } else { rest };
    let base = if (mode, low) == (0, 5) {
        Base::NextInstruction
    } else {
        Base::Register((rex & 1) << 3 | low)
    };
    let offset = match (mode, base, rest) {
        (0, Base::Register(_), []) => 0,
        (1, _, &[byte]) => isize::from(byte as i8),
        (0, Base::NextInstruction, _) | (2, ..) => {
            i32::from_le_bytes(rest.try_into().ok()?) as isize
        }
        _ => return None,
    };
    Some(Load { target: (rex & 4) << 1 | form >> 3 & 7, base, offset, is_address: opcode == 0x8d })
}

/// `ldr`, `ldur` and `add` of 64 bits with an immediate, and `adrp`.
fn decode_aarch64(code: &[u8]) -> Option<Load> {
    let word = u32::from_le_bytes(code.try_into().ok()?);
    let (register, unsigned) =
        (Base::Register((word >> 5) as u8 & 31), (word >> 10 & 0xfff) as isize);
    let (base, offset, is_address) = match (word & 0xffc0_0000, word & 0x0020_0c00) {
        (0xf940_0000, _) => (register, 8 * unsigned, false),
        (0xf840_0000, 0) => (register, ((word << 11) as i32 >> 23) as isize, false),
        (0x9100_0000, _) => (register, unsigned, true),
        _ if word & 0x9f00_0000 == 0x9000_0000 => {
            let pages = ((word << 8) as i32 >> 13) << 2 | (word >> 29 & 3) as i32;
            (Base::Page, (pages as isize) << 12, true)
        }
        _ => return None,
    };
    Some(Load { target: word as u8 & 31, base, offset, is_address })
}

/// The load that ends at `end`, and where it starts.
fn load_before(end: usize) -> Option<(Load, usize)> {
    let code = probe::read::<8>(end.checked_sub(8)?)?;
    let decode = |len| Some(((DECODER.decode)(code.get(8 - len..)?)?, end - len));
    { DECODER.lengths }.find_map(decode)
}

/// The address that the load which ends at `end` was given.
fn source(context: Context, end: usize, chain: usize) -> Option<usize> {
    let (load, start) = load_before(end)?;
    let base = match load.base {
        Base::NextInstruction => end,
        Base::Page => start & !0xfff,
        Base::Register(base) if base != load.target => context.register(base)?,
        // It overwrote its base, which the instruction before may have set.
        Base::Register(base) => {
            let (earlier, _) = load_before(start).filter(|(earlier, _)| earlier.target == base)?;
            let address = source(context, start, chain.checked_sub(1)?)?;
            if earlier.is_address { address } else { probe::read_word(address)? }
        }
    };
    Some(base.wrapping_add_signed(load.offset))
}

fn is_near_zero(address: usize) -> bool {
    address.wrapping_add(NEAR) < 2 * NEAR
}

/// For a fault at `address`: if that is a null pointer's, the word that the pointer was read from.
#[inline(never)]
pub(super) fn origin(address: usize, context: Context) -> Option<usize> {
    let pc = Some(context.registers().pc).filter(|_| is_near_zero(address))?;
    let ends = (pc.checked_sub(REACH)?..=pc).rev();
    ends.filter(|end| !cfg!(target_arch = "aarch64") || end % 4 == 0).find_map(|end| {
        let (load, _) = load_before(end).filter(|(load, _)| !load.is_address)?;
        // The code may have added an offset since.
        context.register(load.target).filter(|&value| is_near_zero(value))?;
        source(context, end, LONGEST_CHAIN).filter(|&at| probe::read_word(at) == Some(0))
    })
}

#[test]
fn loads_are_decoded() {
    use Base::*;
    let address = |target, base, offset| Some(Load { target, base, offset, is_address: true });
    let load = |target, base, offset| Some(Load { target, base, offset, is_address: false });
    for (code, expected) in [
        (&[0x48, 0x8b, 0x07][..], load(0, Register(7), 0)), // mov rax, [rdi]
        (&[0x48, 0x8b, 0x45, 0xe8], load(0, Register(5), -24)), // mov rax, [rbp - 24]
        (&[0x4d, 0x8b, 0x0c, 0x24], load(9, Register(12), 0)), // mov r9, [r12]
        (&[0x48, 0x8b, 0x94, 0x24, 0, 1, 0, 0], load(2, Register(4), 256)), // mov rdx, [rsp + 256]
        (&[0x48, 0x8b, 0x05, 9, 0, 0, 0], load(0, NextInstruction, 9)), // mov rax, [rip + 9]
        (&[0x48, 0x8b, 0xc7], None),                        // mov rax, rdi
        (&[0x48, 0x8b, 0x04, 0xc7], None),                  // mov rax, [rdi + 8 * rax]
    ] {
        assert_eq!(decode_x86_64(code), expected, "{code:x?}");
    }
    for (word, expected) in [
        (0xf940_0fe0_u32, load(0, Register(31), 24)), // ldr x0, [sp, 24]
        (0xf85f_83a8, load(8, Register(29), -8)),     // ldur x8, [x29, -8]
        (0x9100_4020, address(0, Register(1), 16)),   // add x0, x1, 16
        (0xf0ff_ffe2, address(2, Page, -4096)),       // adrp x2, the page before
        (0xf841_07e0, None),                          // ldr x0, [sp], 16
        (0xf900_0fe0, None),                          // str x0, [sp, 24]
    ] {
        assert_eq!(decode_aarch64(&word.to_le_bytes()), expected, "{word:x}");
    }
}
