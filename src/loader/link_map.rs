//! What glibc's loader tells without a lock.

use core::ffi::{CStr, c_char, c_int};

use libc::Elf64_Phdr;

use super::dynamic::Dynamic;
use super::symbols::Tables;
use crate::sys::{SetOnce, process};

const DT_DEBUG: usize = 21;

/// The public part of `struct link_map`.
#[repr(C)]
pub(crate) struct LinkMap {
    pub(crate) bias: usize,
    pub(crate) name: *const c_char,
    pub(crate) dynamic: usize,
    next: *const Self,
}

/// `struct r_debug`, where debuggers find the list of modules.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const LinkMap,
    breakpoint: usize,
    state: c_int,
    loader_bias: usize,
}

/// `struct dl_find_object`.
#[repr(C)]
struct Object {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    rest: [u64; 12],
}

pub(super) fn executable_headers() -> &'static [Elf64_Phdr] {
    let [first, count] = [libc::AT_PHDR, libc::AT_PHNUM].map(process::auxiliary_value);
    // SAFETY: the kernel maps the executable's headers for good, and gives their place and count.
    if first == 0 { &[] } else { unsafe { core::slice::from_raw_parts(first as *const _, count) } }
}

fn executable_segment(kind: u32) -> Option<usize> {
    Some(executable_headers().iter().find(|header| header.p_type == kind)?.p_vaddr as usize)
}

/// Whether this code is part of the executable, which is never unloaded.
pub(crate) fn is_in_executable() -> bool {
    // Only static executables lack the entry that describes the headers themselves.
    let Some(bias) = executable_bias() else { return true };
    let here = (is_in_executable as fn() -> bool as usize).wrapping_sub(bias) as u64;
    let mut loaded = executable_headers().iter().filter(|header| header.p_type == libc::PT_LOAD);
    loaded.any(|header| here.wrapping_sub(header.p_vaddr) < header.p_memsz)
}

/// A replacement for `malloc`, like an executable, is never unloaded.
pub(crate) fn is_never_unloaded() -> bool {
    cfg!(feature = "initial-exec") || is_in_executable()
}

fn executable_bias() -> Option<usize> {
    Some(executable_headers().as_ptr().addr().wrapping_sub(executable_segment(libc::PT_PHDR)?))
}

pub(super) fn is_static() -> bool {
    executable_segment(libc::PT_INTERP).is_none()
}

fn rendezvous() -> Option<&'static Rendezvous> {
    if !cfg!(target_env = "gnu") || is_static() {
        return None;
    }
    let bias = executable_bias()?;
    let section = bias.wrapping_add(executable_segment(libc::PT_DYNAMIC)?);
    // SAFETY: the executable is never unloaded, and the entry is null or set by the loader.
    unsafe { (Dynamic::new(bias, section).value(DT_DEBUG)? as *const Rendezvous).as_ref() }
}

/// The list of modules up to the loader's own entry, which comes after libc's. `dlopen` appends to
/// the list, so these came with the program, and neither they nor their links ever change.
pub(crate) fn first_modules() -> impl Iterator<Item = &'static LinkMap> {
    let (first, last) = rendezvous().map_or((core::ptr::null(), 0), |r| (r.first, r.loader_bias));
    // SAFETY: as above.
    let follow = |link: *const LinkMap| unsafe { link.as_ref() };
    core::iter::successors(follow(first), move |map| {
        (map.bias != last).then(|| follow(map.next))?
    })
}

/// The address of something that a shared glibc exports. Linking to it, even weakly, would make
/// the loader insist on the version of glibc that the symbol belongs to.
pub(crate) fn glibc_symbol(name: &str) -> Option<usize> {
    // SAFETY: the module is never unloaded, and its name is null or a C string.
    unsafe {
        let is_libc = |map: &&LinkMap| {
            !map.name.is_null() && CStr::from_ptr(map.name).to_bytes().ends_with(b"/libc.so.6")
        };
        let libc = first_modules().find(is_libc)?;
        Tables::new(Dynamic::new(libc.bias, libc.dynamic))?.address_of(name)
    }
}

/// The loader's entry for the module around `address`, if any, and where that module starts.
/// The outer `None` means that libc can't say: glibc has `_dl_find_object` since 2.35.
pub(crate) fn find_object(address: usize) -> Option<Option<(*const LinkMap, usize)>> {
    type Find = unsafe extern "C" fn(usize, *mut Object) -> c_int;
    static FIND: SetOnce<Option<usize>> = SetOnce::new();
    let find = FIND.get().copied().unwrap_or_else(|| {
        let find = glibc_symbol("_dl_find_object");
        FIND.set(find);
        find
    })?;
    let link_map = core::ptr::null();
    let mut object = Object { flags: 0, start: 0, end: 0, link_map, rest: [0; 12] };
    // SAFETY: that is the function's type, any address is allowed, and `object` is large enough.
    let status = unsafe { core::mem::transmute::<usize, Find>(find)(address, &mut object) };
    Some((status == 0).then_some((object.link_map, object.start)))
}
