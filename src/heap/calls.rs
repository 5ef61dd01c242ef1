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
use super::general;
use super::observer::Handle;
pub(crate) use super::steps::Given;
use super::steps::Request;
use crate::call::Call;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::region::{self, Known, Region};
use crate::sys::{Untrusted, Width, tls};

/// A pointer that is yet to be freed, and what the page map has for it.
pub(crate) struct Pending {
    pub(crate) pointer: Untrusted,
    near: Option<&'static Region>,
}

/// Allocates in the thread's current heap.
#[inline(always)]
pub(crate) fn allocate(request: Request, call: Call, options: &Options) -> *mut u8 {
    #[inline(never)]
    fn other(request: Request, call: Call, options: &Options) -> *mut u8 {
        allocate_other(request, call, options)
    }
    allocate_narrow(request, call).map_or_else(|| other(request, call, options), NonNull::as_ptr)
}

#[inline(always)]
pub(crate) fn allocate_narrow(request: Request, call: Call) -> Option<NonNull<u8>> {
    allocate_cached(request, call, Width::Narrow)
}

#[inline(always)]
pub(crate) fn allocate_other(request: Request, call: Call, options: &Options) -> *mut u8 {
    match allocate_cached(request, call, Width::Wide) {
        Some(block) => block.as_ptr(),
        None => allocate_slowly(request, call, options),
    }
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
    block.map_or_else(|| general::allocate(request, call, options, None), NonNull::as_ptr)
}

/// Allocates in a given heap.
pub(crate) fn allocate_in(
    heap: Handle,
    request: Request,
    call: Call,
    options: &Options,
) -> *mut u8 {
    general::allocate(request, call, options, Some(&heap))
}

#[inline(always)]
fn allocate_cached(request: Request, call: Call, width: Width) -> Option<NonNull<u8>> {
    if request.width() != Some(width) {
        return None;
    }
    tls::with(
        #[inline(always)]
        |thread| {
            Cached::new(thread?, call.function, Use::Allocate)?.allocate(
                request.size,
                request.align,
                width,
            )
        },
    )
}

/// Frees a block of any heap, or does nothing for null.
#[inline(always)]
pub(crate) fn free(Given { pointer, size }: Given, call: Call, options: &Options) {
    #[inline(never)]
    fn other(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
        free_other(pending, size, call, options);
    }
    free_narrow(pointer, size, call).unwrap_or_else(|pending| other(pending, size, call, options));
}

#[inline(always)]
pub(crate) fn free_narrow(
    pointer: Untrusted,
    size: Option<usize>,
    call: Call,
) -> Result<(), Pending> {
    let near = region::near(pointer.address());
    let Some(region) = near.and_then(|region| region.known(Width::Narrow)) else {
        return Err(Pending { pointer, near });
    };
    let mut given = Given { pointer, size };
    // A refusal is rare, and looks the pointer up again so that no register has to keep the region.
    free_cached(&mut given, region, call).ok_or_else(|| Pending {
        near: region::near_again(given.pointer.address()),
        pointer: given.pointer,
    })
}

#[inline(always)]
pub(crate) fn free_other(pending: Pending, size: Option<usize>, call: Call, options: &Options) {
    let (near, mut given) = (pending.near, Given { pointer: pending.pointer, size });
    let region = near.and_then(|region| region.known(Width::Wide));
    let is_freed = region.is_some_and(
        #[inline(always)]
        |region| free_cached(&mut given, region, call).is_some(),
    );
    if !is_freed && given.pointer.address() != 0 {
        general::free(given.pointer, near, call, size, options);
    }
}

#[inline(always)]
fn free_cached(given: &mut Given, region: Known, call: Call) -> Option<()> {
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call.function, Use::Free)?.free(given, region),
    )
}

/// Resizes a block within its own heap.
#[inline(always)]
pub(crate) fn resize(mut given: Given, request: Request, call: Call, options: &Options) -> *mut u8 {
    #[inline(never)]
    fn other(
        pending: Pending,
        request: Request,
        call: Call,
        size: Option<usize>,
        options: &Options,
    ) -> *mut u8 {
        let (near, mut given) = (pending.near, Given { pointer: pending.pointer, size });
        let [narrow, wide] = [Width::Narrow, Width::Wide].map(|width| near?.known(width));
        let block = match (narrow, wide, request.width()) {
            (Some(region), _, Some(new @ Width::Wide)) => {
                resize_cached(&mut given, region, request, new, call)
            }
            (_, Some(region), Some(new)) => resize_cached(&mut given, region, request, new, call),
            _ => None,
        };
        match block {
            Some(block) => block.as_ptr(),
            None => general::resize(&mut { given }, near, request, call, options),
        }
    }
    let near = region::near(given.pointer.address());
    if request.width() == Some(Width::Narrow)
        && let Some(region) = near.and_then(|region| region.known(Width::Narrow))
        && let Some(block) = resize_cached(&mut given, region, request, Width::Narrow, call)
    {
        return block.as_ptr();
    }
    other(Pending { pointer: given.pointer, near }, request, call, given.size, options)
}

#[inline(always)]
fn resize_cached(
    given: &mut Given,
    region: Known,
    request: Request,
    width: Width,
    call: Call,
) -> Option<NonNull<u8>> {
    tls::with(
        #[inline(always)]
        |thread| {
            Cached::new(thread?, call.function, Use::Free)?.resize(given, region, request, width)
        },
    )
}
