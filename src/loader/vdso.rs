//! Finds the kernel's `clock_gettime` in the vDSO.
//!
//! libc's function won't do. Libraries such as libfaketime replace it with one that allocates, and
//! without a vDSO it makes a system call, for which a sandbox may kill the process.

use super::module::{self, Module};
use crate::sys::{ClockFunction, process};

/// `None` means that there is no such function, as under Valgrind. On PowerPC it would need another calling
/// convention.
pub(crate) fn clock_function() -> Option<ClockFunction> {
    if cfg!(any(miri, target_arch = "powerpc64")) {
        return None;
    }
    let image = process::auxiliary_value(libc::AT_SYSINFO_EHDR);
    // SAFETY: that is zero, or where the kernel has mapped a shared object for good. Its function of either
    // name has this type.
    unsafe {
        let headers = module::headers_at(image)?;
        let first = headers.iter().find(|header| header.p_type == libc::PT_LOAD)?;
        let bias = image.wrapping_sub(first.p_vaddr as usize);
        let tables = Module::new(bias, core::ptr::null(), headers).tables()?;
        let names = ["__vdso_clock_gettime", "__kernel_clock_gettime"];
        let address = names.into_iter().find_map(|name| tables.address_of(name))?;
        Some(core::mem::transmute::<usize, ClockFunction>(address))
    }
}
