//! Walks the stack by the `.eh_frame` tables that C++ exceptions use, which compilers emit for C
//! and Rust too. Code without them is assumed to keep a frame pointer.
//!
//! Reading the tables takes hundreds of nanoseconds, so the rule for each address is cached.
//!
//! `gimli` can read them without `std`, but takes three times the code, and 3 KiB of a stack that
//! may be a signal handler's. Cargo would also give the C library the `std` feature that the
//! command turns on in it, and with that a second panic handler.

mod cfi;
mod machine;
mod own_stack;
mod reader;
mod rule;
mod tables;

use core::ops::Range;

pub(crate) use machine::{call_on_stack, saved_registers, stack_pointer};
use rule::{Base, Rule, Saved};
use tables::Tables;

use own_stack::{MAX_FRAME_BYTES, PAGE};

use super::frame::Frame;
use super::known::KnownModule;
use crate::os::context::Registers;
use crate::os::probe::is_readable;

struct Cursor {
    registers: Registers,
    /// Whether `pc` is the very instruction, rather than the one after a call.
    interrupted: bool,
    /// Memory that this walk knows to be readable.
    readable: Range<usize>,
    /// The module of the frame before.
    module: Option<&'static KnownModule>,
}

/// Shows `visit` each frame, from this function's caller outwards, while it returns true.
#[inline(always)]
pub(super) fn walk(visit: impl FnMut(Frame) -> bool) {
    let registers = machine::registers();
    let readable = own_stack::above(registers.sp).unwrap_or(page_around(registers.sp));
    walk_with(registers, readable, visit);
}

/// As [`walk`], from the caller of a function that a signal interrupted.
pub(super) fn walk_from(registers: Registers, visit: impl FnMut(Frame) -> bool) {
    // Its stack pointer may be what faulted, so no page is known to be readable.
    walk_with(registers, 0..0, visit);
}

fn page_around(address: usize) -> Range<usize> {
    let start = address & !(PAGE - 1);
    start..start.saturating_add(PAGE)
}

#[inline(always)]
fn walk_with(registers: Registers, readable: Range<usize>, mut visit: impl FnMut(Frame) -> bool) {
    let mut cursor = Cursor { registers, interrupted: true, readable, module: None };
    while cursor.step().is_some() {
        let return_address = cursor.registers.pc.wrapping_add(usize::from(cursor.interrupted));
        if !visit(Frame { return_address, stack_pointer: cursor.registers.sp }) {
            break;
        }
    }
}

impl Cursor {
    /// Moves to the caller.
    fn step(&mut self) -> Option<()> {
        let Registers { pc, sp, fp, link } = self.registers;
        let (base, offset, indirect, saved_fp, saved_pc) = match self.rule() {
            Rule::Frame { base, offset, indirect, fp, pc } => (base, offset, indirect, fp, pc),
            Rule::Outermost => return None,
            Rule::Signal => return self.leave_signal_handler(),
            Rule::Unknown => (Base::Fp, 16, false, Saved::InFrame(-2), Saved::InFrame(-1)),
        };
        let mut frame = if base == Base::Sp { sp } else { fp }.wrapping_add_signed(offset as isize);
        if indirect {
            frame = self.read(frame)?;
        }
        if frame.checked_sub(sp)? > MAX_FRAME_BYTES {
            return None;
        }
        let mut restore = |saved, current| match saved {
            Saved::Unchanged => Some(current),
            Saved::InFrame(words) => self.read(frame.wrapping_add_signed(8 * words as isize)),
            Saved::AtFp(words) => self.read(fp.wrapping_add_signed(8 * words as isize)),
        };
        let next_pc = machine::strip_signature(restore(saved_pc, link)?);
        // After an epilogue has popped it, the saved copy lies below the stack, and is not needed.
        let next_fp = restore(saved_fp, fp).unwrap_or(fp);
        if next_pc < PAGE || (next_pc == pc && frame == sp) {
            return None;
        }
        self.registers = Registers { pc: next_pc, sp: frame, fp: next_fp, link: 0 };
        self.interrupted = false;
        Some(())
    }

    fn rule(&mut self) -> Rule {
        let pc = self.registers.pc;
        let instruction = pc.wrapping_sub(usize::from(!self.interrupted));
        if !self.module.is_some_and(|module| module.contains(instruction)) {
            self.module = KnownModule::around(instruction);
        }
        let identity = self.module.map_or(0, |module| module.id.number() << 48);
        rule::cached(instruction, identity, || {
            if machine::returns_from_signal(pc) {
                return Rule::Signal;
            }
            let entry = self.module.and_then(|module| Tables::of(module).entry(instruction));
            entry.and_then(|entry| cfi::rule(entry, instruction)).unwrap_or(Rule::Unknown)
        })
    }

    fn leave_signal_handler(&mut self) -> Option<()> {
        let context = self.registers.sp.wrapping_add(machine::CONTEXT_AT);
        self.registers = Registers::saved_in(context, |address| self.read(address))?;
        self.interrupted = true;
        Some(())
    }

    /// Reads a word of the stack, unless that would fault.
    #[inline]
    fn read(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) || address.wrapping_sub(self.registers.sp) > MAX_FRAME_BYTES {
            return None;
        }
        if !self.readable.contains(&address) {
            self.readable = is_readable(address).then(|| page_around(address))?;
        }
        // SAFETY: the word is aligned, and its page is readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}
