//! The entry points. Each tries the [cached path](super::cached), and else takes the
//! [general one](super::general).
//!
//! A call has two halves. The first serves a narrow slot, and is inlined into the exported function.
//! It calls nothing, and leaves by one jump if it can't serve the call. The second serves the rest.
//!
//! `options` start the default heap, if this is the first call. Failure is a null pointer with
//! `errno` set to `ENOMEM`, and leaves a given block alone. Nothing else changes `errno`.

use core::ptr::NonNull;

use super::cached::Cached;
use super::general::{self, Home, Job};
use super::observer::Handle;
pub(crate) use super::steps::Given;
use super::steps::Request;
use crate::call::Call;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::region::{self, Known, Near};
use crate::sys::{Untrusted, Width, tls};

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
    let block = allocate_cached(request, call, Width::Narrow);
    block.map_or_else(|| other(request, call, options), NonNull::as_ptr)
}

#[inline(always)]
pub(crate) fn allocate_other(request: Request, call: Call, options: &Options) -> *mut u8 {
    let block = allocate_cached(request, call, Width::Wide);
    block.map_or_else(|| allocate_slowly(request, call, options), NonNull::as_ptr)
}

/// Most calls that come here have only found their list empty.
#[inline(never)]
fn allocate_slowly(request: Request, call: Call, options: &Options) -> *mut u8 {
    let refill = |&_: &Width| tls::with(|thread| general::refill(thread?, request, call)).is_some();
    let block = match request.width().filter(refill) {
        Some(Width::Narrow) => allocate_cached(request, call, Width::Narrow),
        Some(Width::Wide) => allocate_cached(request, call, Width::Wide),
        None => None,
    };
    let mut job = Job { call, request: Some(request), given: None, home: Home::Current };
    block.map_or_else(|| general::serve(&mut job, options), NonNull::as_ptr)
}

/// Allocates in a given heap.
pub(crate) fn allocate_in(heap: Handle, of: Request, call: Call, options: &Options) -> *mut u8 {
    let mut job = Job { call, request: Some(of), given: None, home: Home::Heap(heap) };
    general::serve(&mut job, options)
}

#[inline(always)]
pub(crate) fn allocate_cached(request: Request, call: Call, width: Width) -> Option<NonNull<u8>> {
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
    let near = region::near(given.pointer.address());
    let Some(region) = near.and_then(|region| region.known(Width::Narrow)) else {
        return Err(Pending(given.pointer, near));
    };
    free_cached(&mut given, Some(region), call, false).ok_or_else(|| {
        // This is rare, and looks the pointer up again so that no register has to keep the region.
        let near = region::near_again(given.pointer.address());
        Pending(given.pointer, near)
    })
}

#[inline(always)]
pub(crate) fn free_other(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
    let (near, mut given) = (pending.1, Given { pointer: pending.0, size });
    let region = near.and_then(|region| region.known(Width::Wide));
    if free_cached(&mut given, region, call, false).is_none() && given.pointer.address() != 0 {
        free_slowly(Pending(given.pointer, near), size, call, options);
    }
}

/// The options that add checks to a free lead here, so that the others don't pay for asking.
#[inline(never)]
fn free_slowly(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
    let (near, mut given) = (pending.1, Given { pointer: pending.0, size });
    let known = |width| near?.known(width);
    if tls::with(|thread| thread.is_none_or(|thread| thread.mode().allows(Use::Free)))
        || free_cached(&mut given, known(Width::Narrow), call, true).is_none()
            && free_cached(&mut given, known(Width::Wide), call, true).is_none()
    {
        let mut job = Job { call, request: None, given: Some(given), home: Home::Near(near) };
        general::serve(&mut job, options);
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
    let near = region::near(given.pointer.address());
    match resize_cached(&mut given, near, request, (Width::Narrow, Width::Narrow), call) {
        Some(block) => block.as_ptr(),
        None => resize_other(Pending(given.pointer, near), request, (call, given.size), options),
    }
}

#[inline(never)]
fn resize_other(
    Pending(pointer, near): Pending,
    request: Request,
    (call, size): (Call, Option<usize>),
    options: &Options,
) -> *mut u8 {
    use Width::{Narrow, Wide};
    let mut given = Given { pointer, size };
    let block = resize_cached(&mut given, near, request, (Wide, Wide), call)
        .or_else(|| resize_cached(&mut given, near, request, (Narrow, Wide), call))
        .or_else(|| resize_cached(&mut given, near, request, (Wide, Narrow), call));
    let mut job = Job { call, request: Some(request), given: Some(given), home: Home::Near(near) };
    block.map_or_else(|| general::serve(&mut job, options), NonNull::as_ptr)
}

/// Resizes, if the block has the first width and the request the second.
#[inline(always)]
fn resize_cached(
    given: &mut Given,
    near: Near,
    request: Request,
    (old, new): (Width, Width),
    call: Call,
) -> Option<NonNull<u8>> {
    let region = near?.known(old).filter(|_| request.width() == Some(new))?;
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, Use::Free)?.resize(given, region, request, new),
    )
}
