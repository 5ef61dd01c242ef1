//! Choosing where a new large or isolated block goes.

use super::mapping::{LONGEST_GUARD, Mapping};
use super::table::round_to_step;
use super::{LARGE, Large};
use crate::block::Block;
use crate::bytes;
use crate::canary::Extent;
use crate::class::QUANTUM;
use crate::mode::{Mode, Request};
use crate::random::Random;
use crate::record::{History, State};
use crate::region::page_map::ADDRESS_LIMIT;
use crate::sys::guard::Fence;
use crate::sys::page_size;

/// The most pages added at random to the front guard.
const LONGEST_GAP: usize = 16;
/// The most isolated blocks that are live at once. Each takes a page or more.
pub(super) const MOST_ISOLATED: usize = 65_536;

/// The whole pages for a block that starts `offset` bytes into them, and for its canary.
pub(super) fn data_len(offset: usize, size: usize) -> usize {
    (offset + size + 8).next_multiple_of(page_size())
}

/// The data pages that a new block would get.
pub(crate) fn data_len_for(size: usize, align: usize) -> Option<usize> {
    (size < ADDRESS_LIMIT).then(|| data_len(align.clamp(QUANTUM, page_size()), size))
}

/// Maps a block whose size and alignment are each below 2^48. Returns its address, and the bytes
/// that it may keep resident.
///
/// An isolated block ends as near to its guard page as its alignment allows. It is refused when
/// the budget is spent or no guard can be had.
pub(crate) fn allocate(
    request: Request,
    heap: u32,
    mode: Mode,
    is_isolated: bool,
    random: &mut Random,
) -> Option<(usize, usize)> {
    if is_isolated && LARGE.lock().table.live[1] >= MOST_ISOLATED {
        return None;
    }
    // An empty block is put right at its guard page too, so that any access faults.
    let is_flush = is_isolated || request.size == 0;
    let (offset, len) = lay_out(request, is_flush, random);
    // Where `mremap` can't be had, only room in the back guard keeps growth from being quadratic.
    let room = if request.is_growing && !is_flush { (len / 2).min(LONGEST_GUARD) } else { 0 };
    let is_plain = !is_flush && room == 0 && request.align <= page_size();
    let recycled = if is_plain { from_stock(len) } else { None };
    let mut map_with = |room| map(request.align, offset, len, room, is_flush, random);
    let mapping = recycled
        .or_else(|| map_with(room.next_multiple_of(page_size())))
        .or_else(|| (room > 0).then(|| map_with(0))?)?;
    let data = mapping.data();
    let extent = Extent { block: data.start + offset, size: request.size, limit: data.end };
    // SAFETY: the mapping is ours, and `lay_out` put the block and its canaries in its data pages.
    unsafe {
        if request.zeroed && recycled.is_some() {
            bytes::wipe(extent.block, extent.size);
        }
        match (mode.canary(), is_flush) {
            (true, true) => extent.replant(),
            (true, false) => extent.plant(),
            (false, _) => {}
        }
    }
    let state = State::Live(request.family);
    let block =
        Block { address: extent.block, size: extent.size, state, history: History::NONE, heap };
    let add = |Large { table, .. }: &mut Large| {
        table.reserve().and_then(|()| table.add(mapping, block, is_isolated))
    };
    if is_isolated && mapping.fences[1] == Fence::Open || add(&mut LARGE.lock()).is_none() {
        // SAFETY: nobody else knows of it.
        unsafe { mapping.unmap() };
        return None;
    }
    Some((block.address, len))
}

/// The block's offset in its data pages, and their length.
fn lay_out(request: Request, is_flush: bool, random: &mut Random) -> (usize, usize) {
    let step = request.align.min(page_size());
    if is_flush {
        let padded = request.size.next_multiple_of(step);
        let len = (padded + 1).next_multiple_of(page_size());
        return (len - padded, len);
    }
    let step = step.max(QUANTUM);
    let len = data_len(step, request.size);
    let slack = len - (step + request.size + 8);
    (step + random.below(slack / step + 1) * step, len)
}

fn from_stock(len: usize) -> Option<Mapping> {
    let mut mapping = LARGE.lock().stock.take(len)?;
    // SAFETY: the stock gave it up.
    unsafe {
        if mapping.set_data_len(len, 0) {
            return Some(mapping);
        }
        mapping.unmap();
    }
    None
}

/// Maps `len` bytes of data between guards, so that the byte at `offset` in them is aligned.
/// The back guard gets `room` more bytes.
fn map(
    align: usize,
    offset: usize,
    len: usize,
    room: usize,
    is_flush: bool,
    random: &mut Random,
) -> Option<Mapping> {
    let page = page_size();
    let gap = if is_flush { 0 } else { random.below(LONGEST_GAP.min(len / page / 4) + 1) * page };
    let mut total = page + gap + align.saturating_sub(page) + len + room + page;
    let vacant = {
        let table = &mut LARGE.lock().table;
        if table.is_crowded() {
            total = round_to_step(total);
        }
        table.is_crowded().then(|| table.take_vacant(total)).flatten()
    };
    // SAFETY: the table gave it up.
    let renewed = vacant.and_then(|mapping| unsafe { mapping.renew() });
    let mut mapping = renewed.or_else(|| Mapping::map(total))?;
    let start = (mapping.start + page + gap + offset).next_multiple_of(align) - offset;
    // SAFETY: the mapping is new, and `total` allowed for the guards and the alignment.
    unsafe { mapping.enclose(start..start + len) };
    Some(mapping)
}
