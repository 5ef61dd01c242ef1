//! The loader's symbol tables: finding the function that one of ours displaced, and pointing libc's
//! own entries at ours. `dlsym` may allocate, and reports its failures to the program's `dlerror`.

use core::ffi::{CStr, c_char};
use core::ops::Range;

use libc::Elf64_Sym;

use crate::inspect::stack::module::{self, Module};
use crate::sys::{page_size, syscall};

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

fn is_ours(module: &Module) -> bool {
    module.range().contains(&(is_ours as fn(&Module) -> bool as usize))
}

/// The table with this tag in the module's dynamic section.
fn table<T>(module: &Module, tag: usize) -> Option<*mut T> {
    let (section, _) = module.segments(libc::PT_DYNAMIC).next()?;
    // SAFETY: the loader mapped the section, which is a list of tags and values.
    let entries = section.step_by(16).map(|at| unsafe { *(at as *const [usize; 2]) });
    let [_, value] = entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
    // Some loaders relocate the section, and some leave it as it is in the file.
    Some(if value < module.bias() { value + module.bias() } else { value } as *mut T)
}

/// The indices of the symbols that may have this name.
fn candidates(module: &Module, name: &str) -> Option<Range<usize>> {
    // SAFETY: this follows the tables' layout, as the loader does for every lookup.
    unsafe {
        let Some(header) = table::<u32>(module, DT_GNU_HASH) else {
            return Some(0..*table::<u32>(module, DT_HASH)?.add(1) as usize);
        };
        let [buckets, unhashed, filter_words] = [0, 1, 2].map(|i| *header.add(i) as usize);
        let hash =
            name.bytes().fold(5381u32, |h, byte| h.wrapping_mul(33).wrapping_add(byte.into()));
        let starts = header.add(4 + 2 * filter_words);
        let first = *starts.add((hash as usize).checked_rem(buckets)?) as usize;
        let chain = starts.add(buckets + first.checked_sub(unhashed).filter(|_| first != 0)?);
        Some(first..first + 1 + (0..).find(|&i| *chain.add(i) & 1 != 0)?)
    }
}

/// The module's entries for the function `name`, one for each version.
fn entries(module: &Module, name: &str) -> Option<impl Iterator<Item = *mut Elf64_Sym>> {
    let symbols = table::<Elf64_Sym>(module, DT_SYMTAB)?;
    let names = table::<c_char>(module, DT_STRTAB)?;
    let all = candidates(module, name)?.map(move |index| symbols.wrapping_add(index));
    // SAFETY: the hash table lists only symbols that exist, and each one's name is a C string.
    Some(all.filter(move |&symbol| unsafe {
        (*symbol).st_info & 0xf == STT_FUNC
            && (*symbol).st_shndx != 0
            && CStr::from_ptr(names.add((*symbol).st_name as usize)).to_bytes() == name.as_bytes()
    }))
}

fn definition(module: &Module, name: &str) -> Option<usize> {
    let symbol = entries(module, name)?.next()?;
    // SAFETY: it is an entry of a loaded module.
    Some(module.bias().wrapping_add(unsafe { (*symbol).st_value } as usize))
}

/// The function that the program would reach if this module didn't define `name`: the first one
/// after it or, if it was loaded late, the last one before. A static program has none.
pub fn next_definition(name: &str) -> Option<usize> {
    let (mut is_after, mut before) = (false, None);
    let after = module::find_map(|module| {
        if is_ours(module) {
            is_after = true;
        } else if is_after {
            return definition(module, name);
        } else {
            before = definition(module, name).or(before);
        }
        None
    });
    after.or(before)
}

/// Whether a module that comes before this one defines `name`.
pub fn is_defined_earlier(name: &str) -> bool {
    let answer = |module: &Module| match is_ours(module) {
        true => Some(false),
        false => definition(module, name).map(|_| true),
    };
    module::find_map(answer) == Some(true)
}

/// Runs `work` while the pages of `bytes`, in one segment of `module`, are writable. Returns whether
/// the system allowed that.
fn while_writable(module: &Module, bytes: Range<usize>, work: impl FnOnce()) -> bool {
    let page_of = |address: usize| address & !(page_size() - 1);
    let mut segments = module.segments(libc::PT_LOAD);
    let Some((_, flags)) = segments.find(|(range, _)| range.contains(&bytes.start)) else {
        return false;
    };
    // The loader protects only the whole pages of this part.
    let mut relro = module.segments(libc::PT_GNU_RELRO);
    let is_relro = relro.any(|(range, _)| (range.start..page_of(range.end)).contains(&bytes.start));
    let access = libc::PROT_READ
        | if flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 }
        | if flags & libc::PF_W != 0 && !is_relro { libc::PROT_WRITE } else { 0 };
    let start = page_of(bytes.start);
    let protect = |access: i32| {
        // SAFETY: the pages keep all the access that the loader gave them.
        unsafe { syscall(libc::SYS_mprotect, [start, bytes.end - start, access as usize, 0, 0, 0]) }
    };
    protect(access | libc::PROT_WRITE).map(|_| (work(), protect(access))).is_ok()
}

/// Writes to a static of this module that the loader has made read-only, and returns whether the
/// system allowed that.
///
/// # Safety
/// Nothing else uses `place` meanwhile.
pub unsafe fn write_read_only<T>(place: *mut T, value: T) -> bool {
    let (bytes, mut value) = (place.addr()..place.addr() + size_of::<T>(), Some(value));
    let written = module::find_map(|module| {
        let value = value.take_if(|_| is_ours(module))?;
        // SAFETY: the place is writable now, and the caller has it alone.
        Some(while_writable(module, bytes.clone(), || unsafe { place.write_volatile(value) }))
    });
    written == Some(true)
}

/// Makes every later lookup of these names in glibc give this module's functions, if this module
/// comes before glibc. Returns false if the system refused.
///
/// The lock that the loader holds while it shows modules keeps two threads from doing this at once.
pub fn redirect_glibc<const N: usize>(names: &[&str; N]) -> bool {
    let mut ours = [None; N];
    let redirect = |glibc: &Module, symbol: *mut Elf64_Sym, address: usize| {
        let value = address.wrapping_sub(glibc.bias()) as u64;
        // SAFETY: it is an entry of a loaded module. A lookup meanwhile reads either value whole.
        unsafe {
            let place = &raw mut (*symbol).st_value;
            let bytes = place.addr()..place.addr() + size_of::<u64>();
            *place == value || while_writable(glibc, bytes, || place.write_volatile(value))
        }
    };
    let done = module::find_map(|module| {
        if is_ours(module) {
            ours = names.map(|name| definition(module, name));
        }
        definition(module, "gnu_get_libc_version")?;
        Some(names.iter().zip(ours).all(|(name, address)| {
            let mut entries = entries(module, name).into_iter().flatten();
            address.is_none_or(|address| entries.all(|symbol| redirect(module, symbol, address)))
        }))
    });
    done != Some(false)
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
fn a_function_is_found_where_the_loader_finds_it() {
    for name in [c"getpid", c"qsort", c"no such function"] {
        // SAFETY: the name is a C string.
        let expected = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as usize;
        assert_eq!(next_definition(name.to_str().unwrap()).unwrap_or(0), expected, "{name:?}");
    }
}
