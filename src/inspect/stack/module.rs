//! The modules of the process: the executable and the shared libraries.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;

/// A loaded module.
pub(crate) struct Module<'a> {
    info: &'a libc::dl_phdr_info,
}

impl Module<'_> {
    /// What was added to the addresses in the file.
    pub(crate) fn bias(&self) -> usize {
        self.info.dlpi_addr as usize
    }

    /// The path as the loader knows it, which is empty for the executable.
    pub(crate) fn name(&self) -> &CStr {
        let name = self.info.dlpi_name;
        // SAFETY: the loader's names are C strings that live as long as the module.
        if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } }
    }

    /// The addresses and flags of each segment of one kind, such as `PT_LOAD`.
    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        // SAFETY: the loader gives the place and count of the headers, which stay mapped.
        let headers = unsafe {
            core::slice::from_raw_parts(self.info.dlpi_phdr, usize::from(self.info.dlpi_phnum))
        };
        headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias().wrapping_add(header.p_vaddr as usize);
            (start..start.wrapping_add(header.p_memsz as usize), header.p_flags)
        })
    }

    /// From the first loaded byte to the last.
    pub(crate) fn range(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        loaded.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }
}

/// Shows `visit` each module, the executable first, until it gives a result.
///
/// This holds a lock of the loader's, under which the loader calls `free`. So the caller must
/// hold no lock of the allocator's.
pub(crate) fn find_map<T>(mut visit: impl FnMut(&Module) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Module) -> bool;

    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the data that `find_map` gave it.
        unsafe { c_int::from((*data.cast::<Step>())(&Module { info: &*info })) }
    }

    let mut result = None;
    let mut closure: Step = &mut |module| {
        result = visit(module);
        result.is_some()
    };
    // SAFETY: `step` gets the type of data that it expects.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut closure).cast()) };
    result
}
