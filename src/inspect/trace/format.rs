//! The records of `docs/trace-format.md`.

use super::event::Event;
use crate::HeapId;
use crate::call::Function;
use crate::inspect::Stack;
use crate::inspect::stack::StackId;
use crate::inspect::view::{self, Handle, MAX_HEAPS};

pub(super) const EVENT: u8 = 1;
pub(super) const STACK: u8 = 2;
pub(super) const MODULE: u8 = 3;
pub(super) const HEAP: u8 = 4;
pub(super) const DROPPED: u8 = 5;
pub(super) const END: u8 = 6;
pub(super) const RUN: u8 = 7;
pub(super) const BUFFER: u8 = 8;
pub(super) const BUILD: u8 = 9;

pub(super) const HEADER_BYTES: usize = 24;
pub(super) const PREFIX_BYTES: usize = 3;
pub(super) const EVENT_BYTES: usize = PREFIX_BYTES + 46;
pub(super) const RUN_BYTES: usize = PREFIX_BYTES + 16;
pub(super) const CELL_BYTES: usize = 14;

/// The functions, in the order of their codes.
const FUNCTIONS: [Function; 13] = {
    use Function::*;
    [
        Malloc,
        Calloc,
        Realloc,
        Aligned,
        Free,
        New,
        NewArray,
        Delete,
        DeleteArray,
        RustAlloc,
        RustAllocZeroed,
        RustRealloc,
        RustDealloc,
    ]
};

// A function's code is its discriminant, so reordering the enum would change the format.
const _: () = {
    let mut code = 0;
    while code < FUNCTIONS.len() {
        assert!(FUNCTIONS[code] as usize == code);
        code += 1;
    }
};

const NUMBER_BITS: u32 = MAX_HEAPS.ilog2();

/// A heap's number and the low bits of its generation, so that a later heap has another id.
#[inline]
pub(super) fn heap_id(HeapId(Handle(handle)): HeapId) -> u32 {
    ((handle >> 32) as u32) << NUMBER_BITS | handle as u32
}

/// The latest heap that had this id.
fn heap_of(id: u32) -> HeapId {
    let number = id % MAX_HEAPS as u32;
    let latest = (view::handle_of(number).0 >> 32) as u32;
    let age = latest.wrapping_sub(id >> NUMBER_BITS) & u32::MAX >> NUMBER_BITS;
    HeapId(Handle(u64::from(latest.wrapping_sub(age)) << 32 | u64::from(number)))
}

/// Joins fields that fill `N` bytes.
#[inline(always)]
fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.iter_mut().zip(fields.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    bytes
}

pub(super) fn header(pid: u32, start_time: u64) -> [u8; HEADER_BYTES] {
    join(&[b"SLIMGTRC", &1u32.to_le_bytes(), &pid.to_le_bytes(), &start_time.to_le_bytes()])
}

#[inline]
pub(super) fn prefix(kind: u8, body_bytes: usize) -> [u8; PREFIX_BYTES] {
    [kind, body_bytes as u8, (body_bytes >> 8) as u8]
}

#[inline]
fn alignment_bits(event: &Event) -> u8 {
    event.alignment.max(1).trailing_zeros() as u8
}

/// Stores `value` at `at`. Offsets are constants, so this compiles to one store.
#[inline(always)]
fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

/// A record of one event, with room for any value in each field.
#[inline]
pub(super) fn event(event: &Event) -> [u8; EVENT_BYTES] {
    let mut bytes = [0; EVENT_BYTES];
    put(&mut bytes, 0, run(event));
    put(&mut bytes, 0, prefix(EVENT, EVENT_BYTES - PREFIX_BYTES));
    put(&mut bytes, 19, event.stack.0.0.to_le_bytes());
    put(&mut bytes, 23, [event.function as u8, alignment_bits(event)]);
    put(&mut bytes, 25, event.address.to_le_bytes());
    put(&mut bytes, 33, event.old_address.to_le_bytes());
    put(&mut bytes, 41, event.size.to_le_bytes());
    bytes
}

/// An empty run that starts at `event`.
#[inline]
pub(super) fn run(event: &Event) -> [u8; RUN_BYTES] {
    let mut bytes = [0; RUN_BYTES];
    put(&mut bytes, 0, prefix(RUN, RUN_BYTES - PREFIX_BYTES));
    put(&mut bytes, 3, event.time.to_le_bytes());
    put(&mut bytes, 11, event.thread.to_le_bytes());
    put(&mut bytes, 15, heap_id(event.heap).to_le_bytes());
    bytes
}

/// Whether a cell has room for the event's fields. Every stack's id fits.
#[inline]
pub(super) fn fits_cell(event: &Event) -> bool {
    event.old_address | event.address >> 48 | event.size >> 16 | event.alignment >> 16 == 0
}

/// An event in a run, `delay` nanoseconds after the one before.
#[inline]
pub(super) fn cell(event: &Event, delay: u16) -> [u8; CELL_BYTES] {
    let mut bytes = [0; CELL_BYTES];
    let call = event.function as u32 | u32::from(alignment_bits(event)) << 4;
    put(&mut bytes, 0, delay.to_le_bytes());
    put(&mut bytes, 2, (event.stack.0.0 | call << 24).to_le_bytes());
    put(&mut bytes, 6, (event.address | event.size << 48).to_le_bytes());
    bytes
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes(&mut self, len: usize) -> Option<Self> {
        self.0.split_off(..len).map(Self)
    }

    fn number(&mut self, len: usize) -> Option<usize> {
        Some(usize::from_le_bytes(join(&[self.bytes(len)?.0])))
    }
}

/// Shows `visit` the events in `records`, which hold nothing but events and runs.
pub(super) fn decode(records: &[u8], mut visit: impl FnMut(Event) -> Option<()>) -> Option<()> {
    let mut records = Fields(records);
    while let (Some(kind), Some(len)) = (records.number(1), records.number(2)) {
        let mut body = records.bytes(len)?;
        let mut time = body.number(8)? as u64;
        let (thread, heap) = (body.number(4)? as u32, heap_of(body.number(4)? as u32));
        while !body.0.is_empty() {
            let mut next = |len| body.number(len);
            let (stack, code, bits, address, old_address, size) = if kind == usize::from(EVENT) {
                (next(4)?, next(1)?, next(1)?, next(8)?, next(8)?, next(8)?)
            } else {
                time += next(2)? as u64;
                let (stack, call) = (next(3)?, next(1)?);
                (stack, call & 15, call >> 4, next(6)?, 0, next(2)?)
            };
            let (function, stack) = (*FUNCTIONS.get(code)?, Stack(StackId(stack as u32)));
            let alignment = 1usize.checked_shl(bits as u32)?;
            let event = Event {
                time,
                thread,
                heap,
                function,
                alignment,
                address,
                old_address,
                size,
                stack,
            };
            visit(event)?;
        }
    }
    Some(())
}
