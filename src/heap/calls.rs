//! The entry points. Each tries the [cached path](super::cached), and else takes the
//! [general one](super::general).
//!
//! A call passes through up to three stages, each of which hands on what it can't serve:
//!
//! | Stage | Allocating | Freeing | Serves |
//! |---|---|---|---|
//! | 1 | [`allocate_cached`] | [`free_narrow`] | A narrow slot, on the cached path |
//! | 2 | [`allocate_other`] | [`free_other`] | A wide slot, on the cached path |
//! | 3 | `allocate_slowly` | `free_slowly` | A refill or further checks, and else a [`GeneralCall`] |
//!
//! The first stage is inlined into the exported function. It calls nothing, and leaves by one jump.
//! [`allocate`] and [`free`] join the stages for Rust, and `c_library::dispatch` joins them for C.
//!
//! Failure is a null pointer with `errno` set to `ENOMEM`, and leaves the block that was passed as it
//! was. Nothing else changes `errno`.

use core::ptr::NonNull;

use super::cached::{self, Cached, Served};
use super::general::{self, GeneralCall};
use super::observer::Handle;
use super::request::{PointerArgument, Request};
use crate::call::Call;
use crate::mode::Use;
use crate::options::Options;
use crate::sys::Width::{self, Narrow, Wide};
use crate::sys::region::{self, MaybeRegion, RegionLookup};
use crate::sys::{Untrusted, tls};

/// The options that the default heap starts with, if this is the first call that has any.
type FirstOptions<'a> = Option<&'a Options>;

/// A pointer that one stage of a free leaves to the next, with what the page map has for it.
pub(crate) struct PendingFree(Untrusted, MaybeRegion);

impl PendingFree {
    /// The address that was given.
    #[allow(dead_code, reason = "only the `malloc` family asks")]
    pub(crate) fn address(&self) -> usize {
        self.0.address()
    }
}

/// Allocates in the thread's current heap.
#[inline(always)]
pub(crate) fn allocate(request: Request, call: Call, options: FirstOptions) -> *mut u8 {
    #[inline(never)]
    fn other(request: Request, call: Call, options: FirstOptions) -> *mut u8 {
        allocate_other(request, call, options)
    }
    let block = allocate_cached(request, call, Narrow);
    block.map_or_else(|| other(request, call, options), NonNull::as_ptr)
}

/// The second stage of an allocation.
#[inline(always)]
pub(crate) fn allocate_other(request: Request, call: Call, options: FirstOptions) -> *mut u8 {
    let block = allocate_cached(request, call, Wide);
    block.map_or_else(|| allocate_slowly(request, call, options), NonNull::as_ptr)
}

/// The third stage. Most calls that come here have only found their list empty, and take the cached path
/// after a refill.
#[inline(never)]
fn allocate_slowly(request: Request, call: Call, options: FirstOptions) -> *mut u8 {
    let block = tls::with(|thread| {
        let class = general::refill(thread?, request, call)?;
        let cached = Cached::new(thread?, call, Use::Allocate)?;
        match request.width() {
            Some(Narrow) => cached.allocate(request, Narrow),
            _ => cached.allocate_from(class, request),
        }
    });
    block.map_or_else(|| GeneralCall::allocate(None, request, call).serve(options), NonNull::as_ptr)
}

/// Allocates in a given heap.
pub(crate) fn allocate_in(heap: Handle, of: Request, call: Call, options: FirstOptions) -> *mut u8 {
    GeneralCall::allocate(Some(heap), of, call).serve(options)
}

/// Allocates on the cached path, if the request is for a slot of this width.
#[inline(always)]
pub(crate) fn allocate_cached(request: Request, call: Call, width: Width) -> Served {
    if request.width() != Some(width) {
        return None;
    }
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, Use::Allocate)?.allocate(request, width),
    )
}

/// Frees a block of any heap, or does nothing for null.
#[inline(always)]
pub(crate) fn free(argument: PointerArgument, call: Call, options: FirstOptions) {
    #[inline(never)]
    fn other(pending: PendingFree, size: Option<usize>, call: Call, options: FirstOptions) {
        free_other(pending, size, call, options);
    }
    let size = argument.size;
    free_narrow(argument, call).unwrap_or_else(|pending| other(pending, size, call, options));
}

/// The first stage of a free.
#[inline(always)]
pub(crate) fn free_narrow(mut argument: PointerArgument, call: Call) -> Result<(), PendingFree> {
    let Some(region) = argument.near.and_then(|region| region.for_cached_path(Narrow)) else {
        return Err(PendingFree(argument.pointer, argument.near));
    };
    free_cached(&mut argument, Some(region), call, false).ok_or_else(|| {
        // This is rare, and looks the pointer up again so that no register has to keep the region.
        let near = region::near_again(argument.pointer.address());
        PendingFree(argument.pointer, near)
    })
}

/// The second stage of a free. It is also where a null pointer ends.
#[inline(always)]
pub(crate) fn free_other(
    pending: PendingFree,
    size: Option<usize>,
    call: Call,
    options: FirstOptions,
) {
    let mut argument = PointerArgument { pointer: pending.0, size, near: pending.1 };
    let region = argument.near.and_then(|region| region.for_cached_path(Wide));
    if free_cached(&mut argument, region, call, false).is_none() && argument.pointer.address() != 0
    {
        free_slowly(PendingFree(argument.pointer, argument.near), size, call, options);
    }
}

/// The third stage. `check_neighbors` and `check_delete` make the first two refuse every call, so with those
/// options the cached path is tried again here, with the checks. Other options then pay nothing for them.
#[inline(never)]
fn free_slowly(pending: PendingFree, size: Option<usize>, call: Call, options: FirstOptions) {
    let mut argument = PointerArgument { pointer: pending.0, size, near: pending.1 };
    let known = |width| pending.1?.for_cached_path(width);
    let has_checks =
        tls::with(|thread| thread.is_some_and(|thread| !thread.cache.mode().allows(Use::Free)));
    let is_freed = has_checks
        && (free_cached(&mut argument, known(Narrow), call, true).is_some()
            || free_cached(&mut argument, known(Wide), call, true).is_some());
    if !is_freed {
        GeneralCall::free_or_resize(argument, None, call).serve(options);
    }
}

#[inline(always)]
fn free_cached(
    argument: &mut PointerArgument,
    region: Option<RegionLookup>,
    call: Call,
    checks: bool,
) -> Option<()> {
    // A free that makes the checks itself is allowed wherever an allocation is.
    let (region, kind) = (region?, if checks { Use::Allocate } else { Use::Free });
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, kind)?.free(argument, region, checks),
    )
}

/// Resizes a block within its own heap.
#[inline(always)]
pub(crate) fn resize(
    mut argument: PointerArgument,
    request: Request,
    call: Call,
    options: FirstOptions,
) -> *mut u8 {
    let block = resize_cached(&mut argument, request, call, [Narrow, Narrow]);
    block.map_or_else(|| resize_other(argument, request, call, options), NonNull::as_ptr)
}

#[inline(never)]
fn resize_other(
    mut argument: PointerArgument,
    request: Request,
    call: Call,
    options: FirstOptions,
) -> *mut u8 {
    let block = resize_cached(&mut argument, request, call, [Wide, Wide])
        .or_else(|| resize_cached(&mut argument, request, call, [Narrow, Wide]))
        .or_else(|| resize_cached(&mut argument, request, call, [Wide, Narrow]))
        .or_else(|| {
            tls::with(|thread| cached::resize_large(thread?, &mut argument, request, call))
        });
    block.map_or_else(
        || GeneralCall::free_or_resize(argument, Some(request), call).serve(options),
        NonNull::as_ptr,
    )
}

/// Resizes on the cached path, if the block's slot has the first width and the new size has the second.
#[inline(always)]
fn resize_cached(
    argument: &mut PointerArgument,
    new: Request,
    call: Call,
    widths: [Width; 2],
) -> Served {
    let region =
        argument.near?.for_cached_path(widths[0]).filter(|_| new.width() == Some(widths[1]))?;
    tls::with(
        #[inline(always)]
        |thread| Cached::new(thread?, call, Use::Free)?.resize(argument, region, new),
    )
}
