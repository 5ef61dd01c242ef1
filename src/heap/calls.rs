//! The entry points. Each tries the [cached path](super::cached), and else takes the
//! [general one](super::general).
//!
//! A call has two halves. The first serves a narrow slot, and is inlined into the exported function.
//! It calls nothing, and leaves by one jump if it can't serve the call. The second serves the rest.
//!
//! `options` start the default heap, if this is the first call. Failure is a null pointer with
//! `errno` set to `ENOMEM`, and leaves a given block alone. Nothing else changes `errno`.

use core::ptr::NonNull;

use super::cached::{self, Cached, Served};
use super::general::{self, Job};
use super::observer::Handle;
use super::request::{Given, Request};
use crate::call::Call;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::Width::{self, Narrow, Wide};
use crate::sys::region::{self, Known, Near};
use crate::sys::{Untrusted, tls};

/// A pointer that a first half has left to the second, and what the page map has for it.
pub struct Pending(Untrusted, Near);

impl Pending {
    /// The address that was given.
    pub fn address(&self) -> usize {
        self.0.address()
    }
}

/// Allocates in the thread's current heap.
#[inline(always)]
pub(crate) fn allocate(request: Request, call: Call, options: &Options) -> *mut u8 {
    #[inline(never)]
    fn other(request: Request, call: Call, options: &Options) -> *mut u8 {
        allocate_other(request, call, options)
    }
    let block = allocate_cached(request, call, Narrow);
    block.map_or_else(|| other(request, call, options), NonNull::as_ptr)
}

#[inline(always)]
pub(crate) fn allocate_other(request: Request, call: Call, options: &Options) -> *mut u8 {
    let block = allocate_cached(request, call, Wide);
    block.map_or_else(|| allocate_slowly(request, call, options), NonNull::as_ptr)
}

/// Most calls that come here have only found their list empty.
#[inline(never)]
fn allocate_slowly(request: Request, call: Call, options: &Options) -> *mut u8 {
    let block = tls::with(|thread| {
        let class = general::refill(thread?, request, call)?;
        let cached = Cached::new(thread?, call, Use::Allocate)?;
        match request.width() {
            Some(Narrow) => cached.allocate(request, Narrow),
            _ => cached.allocate_from(class, request),
        }
    });
    block.map_or_else(|| Job::allocate(None, request, call).serve(options), NonNull::as_ptr)
}

/// Allocates in a given heap.
pub(crate) fn allocate_in(heap: Handle, of: Request, call: Call, options: &Options) -> *mut u8 {
    Job::allocate(Some(heap), of, call).serve(options)
}

#[inline(always)]
pub(crate) fn allocate_cached(request: Request, call: Call, width: Width) -> Served {
    request.width().filter(|&its| its == width)?;
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, Use::Allocate)?.allocate(request, width),
    )
}

/// Frees a block of any heap, or does nothing for null.
#[inline(always)]
pub(crate) fn free(given: Given, call: Call, options: &Options) {
    #[inline(never)]
    fn other(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
        free_other(pending, size, call, options);
    }
    let size = given.size;
    free_narrow(given, call).unwrap_or_else(|pending| other(pending, size, call, options));
}

#[inline(always)]
pub(crate) fn free_narrow(mut given: Given, call: Call) -> Result<(), Pending> {
    let Some(region) = given.near.and_then(|region| region.known(Narrow)) else {
        return Err(Pending(given.pointer, given.near));
    };
    free_cached(&mut given, Some(region), call, false).ok_or_else(|| {
        // This is rare, and looks the pointer up again so that no register has to keep the region.
        let near = region::near_again(given.pointer.address());
        Pending(given.pointer, near)
    })
}

#[inline(always)]
pub(crate) fn free_other(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
    let mut given = Given { pointer: pending.0, size, near: pending.1 };
    let region = given.near.and_then(|region| region.known(Wide));
    if free_cached(&mut given, region, call, false).is_none() && given.pointer.address() != 0 {
        free_slowly(Pending(given.pointer, given.near), size, call, options);
    }
}

/// The options that add checks to a free lead here, so that the others don't pay for asking.
#[inline(never)]
fn free_slowly(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
    let mut given = Given { pointer: pending.0, size, near: pending.1 };
    let known = |width| pending.1?.known(width);
    if tls::with(|thread| thread.is_none_or(|thread| thread.cache.mode().allows(Use::Free)))
        || free_cached(&mut given, known(Narrow), call, true).is_none()
            && free_cached(&mut given, known(Wide), call, true).is_none()
    {
        Job::take(given, None, call).serve(options);
    }
}

#[inline(always)]
fn free_cached(given: &mut Given, region: Option<Known>, call: Call, checks: bool) -> Option<()> {
    let (region, kind) = (region?, if checks { Use::Allocate } else { Use::Free });
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, kind)?.free(given, region, checks),
    )
}

/// Resizes a block within its own heap.
#[inline(always)]
pub(crate) fn resize(mut given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    let block = resize_cached(&mut given, request, call, [Narrow, Narrow]);
    block.map_or_else(|| resize_other(given, request, call, options), NonNull::as_ptr)
}

#[inline(never)]
fn resize_other(mut given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    let block = resize_cached(&mut given, request, call, [Wide, Wide])
        .or_else(|| resize_cached(&mut given, request, call, [Narrow, Wide]))
        .or_else(|| resize_cached(&mut given, request, call, [Wide, Narrow]))
        .or_else(|| tls::with(|thread| cached::resize_large(thread?, &mut given, request, call)));
    block.map_or_else(|| Job::take(given, Some(request), call).serve(options), NonNull::as_ptr)
}

/// Resizes, if the block has the first width and the request the second.
#[inline(always)]
fn resize_cached(given: &mut Given, new: Request, call: Call, widths: [Width; 2]) -> Served {
    let region = given.near?.known(widths[0]).filter(|_| new.width() == Some(widths[1]))?;
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, Use::Free)?.resize(given, region, new),
    )
}
