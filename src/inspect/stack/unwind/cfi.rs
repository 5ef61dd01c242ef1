//! Runs DWARF call frame instructions, for the only registers that a walk needs: the stack
//! pointer, the frame pointer and the return address. DWARF 5 lists them in section 6.4.2.

use super::machine::{FP, SP};
use super::reader::Reader;
use super::rule::{Base, Rule, Saved};
use super::tables::FrameEntry;

const OP_DEREF: u8 = 0x06;
const OP_BREG0: u8 = 0x70;

/// What holds at one instruction. A register that is `None` is lost, or kept in a way that we
/// don't follow.
#[derive(Clone, Copy)]
struct Row {
    base: u64,
    offset: i64,
    indirect: bool,
    fp: Option<Saved>,
    pc: Option<Saved>,
}

struct Machine<'a> {
    entry: &'a FrameEntry,
    location: usize,
    row: Row,
    /// The row that the shared program left, which "restore" goes back to.
    initial: Row,
    remembered: [Row; 4],
    depth: usize,
}

/// The rule at `instruction`, or none if the tables make no sense.
#[inline(never)]
pub(super) fn rule(entry: FrameEntry, instruction: usize) -> Option<Rule> {
    let unchanged = Some(Saved::Unchanged);
    let row = Row { base: SP, offset: 0, indirect: false, fp: unchanged, pc: unchanged };
    let location = entry.function;
    let mut machine =
        Machine { entry: &entry, location, row, initial: row, remembered: [row; 4], depth: 0 };
    for mut program in [entry.shared_program, entry.program] {
        while !program.is_empty() && machine.location <= instruction {
            machine.execute(&mut program)?;
        }
        machine.initial = machine.row;
    }
    let Row { base, offset, indirect, fp, pc } = machine.row;
    let (Some(pc), SP | FP) = (pc, base) else { return Some(Rule::Outermost) };
    let base = if base == SP { Base::Sp } else { Base::Fp };
    let fp = fp.unwrap_or(Saved::Unchanged);
    Some(Rule::Frame { base, offset: offset.try_into().ok()?, indirect, fp, pc })
}

impl Machine<'_> {
    fn execute(&mut self, code: &mut Reader) -> Option<()> {
        let scale = self.entry.data_alignment;
        let opcode = code.u8()?;
        let operand = u64::from(opcode & 0x3f);
        match opcode {
            // advance_loc, in four widths, and set_loc
            0x40..=0x7f => self.advance(operand),
            0x02 => self.advance(code.u8()?.into()),
            0x03 => self.advance(u16::from_ne_bytes(code.bytes()?).into()),
            0x04 => self.advance(code.u32()?.into()),
            0x01 => self.location = code.pointer(self.entry.encoding)?,
            // offset, offset_extended and offset_extended_sf
            0x80..=0xbf => self.save(operand, code.unsigned()? as i64),
            0x05 => self.save(code.unsigned()?, code.unsigned()? as i64),
            0x11 => self.save(code.unsigned()?, code.signed()?),
            // restore and restore_extended
            0xc0..=0xff => self.restore(operand),
            0x06 => self.restore(code.unsigned()?),
            // undefined, same_value and expression
            0x07 => self.set(code.unsigned()?, None),
            0x08 => self.set(code.unsigned()?, Some(Saved::Unchanged)),
            0x10 => {
                let register = code.unsigned()?;
                let place =
                    expression(code.block()?).filter(|&(base, _, load)| base == FP && !load);
                self.set(register, place.and_then(|(_, bytes, _)| words(bytes)).map(Saved::AtFp));
            }
            // register, val_offset and val_offset_sf; then val_expression
            0x09 | 0x14 | 0x15 => {
                self.set(code.unsigned()?, None);
                code.unsigned()?;
            }
            0x16 => {
                self.set(code.unsigned()?, None);
                code.block()?;
            }
            // remember_state and restore_state
            0x0a => {
                *self.remembered.get_mut(self.depth)? = self.row;
                self.depth += 1;
            }
            0x0b => {
                self.depth = self.depth.checked_sub(1)?;
                self.row = *self.remembered.get(self.depth)?;
            }
            // def_cfa, and its forms _sf, _register, _offset, _offset_sf and _expression
            0x0c => self.define(code.unsigned()?, code.unsigned()? as i64, false),
            0x12 => self.define(code.unsigned()?, code.signed()?.wrapping_mul(scale), false),
            0x0d => self.define(code.unsigned()?, self.row.offset, false),
            0x0e => self.row.offset = code.unsigned()? as i64,
            0x13 => self.row.offset = code.signed()?.wrapping_mul(scale),
            0x0f => {
                let (base, offset, load) =
                    expression(code.block()?).unwrap_or((u64::MAX, 0, false));
                self.define(base, offset, load);
            }
            // nop, the two that say whether a return address is signed, and GNU_args_size
            0x00 | 0x2c | 0x2d => {}
            0x2e => _ = code.unsigned()?,
            _ => return None,
        }
        Some(())
    }

    fn advance(&mut self, steps: u64) {
        let bytes = steps.wrapping_mul(self.entry.code_alignment);
        self.location = self.location.saturating_add(bytes as usize);
    }

    fn define(&mut self, base: u64, offset: i64, indirect: bool) {
        self.row = Row { base, offset, indirect, ..self.row };
    }

    fn set(&mut self, register: u64, saved: Option<Saved>) {
        if register == FP {
            self.row.fp = saved;
        } else if register == self.entry.return_register {
            self.row.pc = saved;
        }
    }

    fn save(&mut self, register: u64, steps: i64) {
        let bytes = steps.wrapping_mul(self.entry.data_alignment);
        self.set(register, words(bytes).map(Saved::InFrame));
    }

    fn restore(&mut self, register: u64) {
        self.set(register, if register == FP { self.initial.fp } else { self.initial.pc });
    }
}

fn words(bytes: i64) -> Option<i16> {
    (bytes / 8).try_into().ok()
}

/// Reads "a register plus an offset", and whether to load from there. Compilers write no other
/// expression for a function that makes calls; this one is for those that realign the stack.
fn expression(mut code: Reader) -> Option<(u64, i64, bool)> {
    let register = code.u8()?.checked_sub(OP_BREG0).filter(|&register| register < 32)?;
    let offset = code.signed()?;
    let load = !code.is_empty();
    (!load || (code.u8()? == OP_DEREF && code.is_empty())).then_some((
        register.into(),
        offset,
        load,
    ))
}
