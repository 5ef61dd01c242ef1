//! Finds the kernel's `clock_gettime` in the vDSO.
//!
//! libc's function won't do. Libraries such as libfaketime replace it with one that allocates, and
//! without a vDSO it makes a system call, for which a sandbox may kill the process.

use core::ffi::CStr;

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};

/// On PowerPC it would need another calling convention.
pub(crate) type ClockFunction = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32;

const NAMES: [&CStr; 2] = [c"__vdso_clock_gettime", c"__kernel_clock_gettime"];
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// `None` means that there is no such function, as under Valgrind.
///
/// # Safety
/// `image` is the address of the vDSO, or zero.
pub(super) unsafe fn clock_function(image: usize) -> Option<ClockFunction> {
    if image == 0 || cfg!(any(miri, target_arch = "powerpc64")) {
        return None;
    }
    // SAFETY: the kernel maps a well-formed shared object there for good. Its dynamic section ends
    // with a tag of zero, and its strings come right after its symbols.
    unsafe {
        let header = &*(image as *const Elf64_Ehdr);
        let first = (image + header.e_phoff as usize) as *const Elf64_Phdr;
        let segments = core::slice::from_raw_parts(first, header.e_phnum.into());
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        let base = image.wrapping_sub(segment(libc::PT_LOAD)?.p_vaddr as usize);
        let dynamic = (image + segment(libc::PT_DYNAMIC)?.p_offset as usize) as *const [usize; 2];
        let table = |wanted| {
            let mut entries =
                (0..).map(|index| *dynamic.add(index)).take_while(|&[tag, _]| tag != 0);
            entries.find(|&[tag, _]| tag == wanted).map(|[_, address]| base.wrapping_add(address))
        };
        let (symbols, strings) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
        let count = strings.checked_sub(symbols)? / size_of::<Elf64_Sym>();
        let symbols = core::slice::from_raw_parts(symbols as *const Elf64_Sym, count);
        let name = |symbol: &Elf64_Sym| CStr::from_ptr((strings + symbol.st_name as usize) as _);
        let symbol = symbols.iter().find(|symbol| NAMES.contains(&name(symbol)))?;
        let address = base.wrapping_add(symbol.st_value as usize);
        Some(core::mem::transmute::<usize, ClockFunction>(address))
    }
}
