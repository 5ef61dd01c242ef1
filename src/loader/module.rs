//! The modules that are loaded now: the executable and the shared libraries.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr};

use super::dynamic::Dynamic;
use super::link_map;
use super::symbols::Tables;
use crate::os::file;
use crate::sys::{SetOnce, process};

const NT_GNU_BUILD_ID: u32 = 3;
const NT_GNU_PROPERTY_TYPE_0: u32 = 5;
const GNU_PROPERTY_AARCH64_FEATURE_1_AND: u32 = 0xc000_0000;

static EXECUTABLE: SetOnce<[u8; 512]> = SetOnce::new();

/// A loaded module.
pub(crate) struct Module<'a> {
    bias: usize,
    name: &'a CStr,
    headers: &'a [Elf64_Phdr],
}

impl<'a> Module<'a> {
    /// # Safety
    /// The arguments are the loader's for a module that stays loaded during `'a`.
    pub(super) unsafe fn new(bias: usize, name: *const c_char, headers: &'a [Elf64_Phdr]) -> Self {
        // SAFETY: the loader's names are C strings that live as long as the module.
        let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
        Self { bias, name, headers }
    }

    /// What was added to the addresses in the file.
    pub(crate) fn bias(&self) -> usize {
        self.bias
    }

    /// The path as the loader knows it, which is empty for the executable.
    pub(crate) fn name(&self) -> &'a CStr {
        self.name
    }

    /// A static musl gives the link's name, which would mislead whoever reads a report.
    fn is_executable(&self) -> bool {
        self.name().is_empty() || self.name() == c"/proc/self/exe"
    }

    pub(crate) fn path(&self) -> &'a [u8] {
        if self.is_executable() { executable() } else { self.name().to_bytes() }
    }

    fn addresses(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start.wrapping_add(header.p_memsz as usize)
    }

    /// The addresses and flags of each segment of one kind, such as `PT_LOAD`.
    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| (self.addresses(header), header.p_flags))
    }

    pub(super) fn tables(&self) -> Option<Tables<'a>> {
        let section = self.segments(libc::PT_DYNAMIC).next().map_or(0, |(range, _)| range.start);
        // SAFETY: the module's own headers say so.
        Tables::new(unsafe { Dynamic::new(self.bias, section) })
    }

    /// The exported function around an instruction, and how far into that it is.
    pub(crate) fn function_at(&self, instruction: usize) -> Option<(&'a [u8], usize)> {
        self.tables()?.function_at(instruction)
    }

    /// From the first loaded byte to the last.
    pub(crate) fn range(&self) -> Range<usize> {
        let loaded = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        loaded.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// The bytes at these addresses, if a readable segment has them all.
    fn bytes(&self, wanted: Range<usize>) -> Option<&'a [u8]> {
        let has = |(range, flags): (Range<usize>, u32)| {
            flags & libc::PF_R != 0 && range.start <= wanted.start && wanted.end <= range.end
        };
        // SAFETY: the loader mapped the segment.
        let read = || unsafe { slice::from_raw_parts(wanted.start as *const u8, wanted.len()) };
        self.segments(libc::PT_LOAD).any(has).then(read)
    }

    /// The bytes of each segment that can't be written.
    pub(crate) fn constants(&self) -> impl Iterator<Item = &'a [u8]> {
        let fixed = self.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_W == 0);
        fixed.filter_map(|(range, _)| self.bytes(range))
    }

    fn note(&self, owner: &CStr, kind: u32) -> &'a [u8] {
        let mut notes = self.headers.iter().filter(|header| header.p_type == libc::PT_NOTE);
        let search = |header: &Elf64_Phdr| {
            find_note(
                self.bytes(self.addresses(header))?,
                header.p_align.clamp(4, 8) as usize,
                (owner, kind),
            )
        };
        notes.find_map(search).unwrap_or_default()
    }

    /// The linker's hash of the file, or nothing if it has none.
    pub(crate) fn build_id(&self) -> &'a [u8] {
        self.note(c"GNU", NT_GNU_BUILD_ID)
    }

    /// Whether it is marked as having aarch64's landing pads.
    pub(crate) fn has_bti(&self) -> bool {
        // Each property is its type, the length of its value, and that value, aligned to 8 bytes.
        let mut rest = self.note(c"GNU", NT_GNU_PROPERTY_TYPE_0);
        while let [Some(kind), Some(len), value] = [0, 4, 8].map(|at| field(rest, at)) {
            if kind == GNU_PROPERTY_AARCH64_FEATURE_1_AND {
                return value.is_some_and(|features| features & 1 != 0);
            }
            rest = rest.get(8 + (len as usize).next_multiple_of(8)..).unwrap_or_default();
        }
        false
    }

    /// Whether `dlclose` can't unload it. musl unloads nothing.
    pub(crate) fn is_permanent(&self) -> bool {
        cfg!(target_env = "musl")
            || self.is_executable()
            || link_map::first_modules().any(|map| map.bias == self.bias)
    }
}

fn field(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// A note is the lengths of its name and its value, its type, and then those two, each aligned.
fn find_note<'a>(mut notes: &'a [u8], align: usize, wanted: (&CStr, u32)) -> Option<&'a [u8]> {
    loop {
        let field = |at| field(notes, at);
        let (name_end, kind) = (12 + field(0)? as usize, field(8)?);
        let start = name_end.checked_next_multiple_of(align)?;
        let end = start + field(4)? as usize;
        if (notes.get(12..name_end)?, kind) == (wanted.0.to_bytes_with_nul(), wanted.1) {
            return notes.get(start..end);
        }
        notes = notes.get(end.checked_next_multiple_of(align)?..)?;
    }
}

/// Whether the executable has the note of the feature `override`, and so a `malloc` that is slimguard's too.
pub fn program_has_the_crates_malloc() -> bool {
    find_map(|executable| Some(!executable.note(c"slimguard", 1).is_empty())) == Some(true)
}

/// Notes the executable's path now, since a sandbox may forbid asking later.
pub(crate) fn remember_executable() {
    let mut path = [0; 512];
    // With no interpreter, the link may name the loader, which was run as a command.
    let is_own = process::auxiliary_value(libc::AT_BASE) != 0 || link_map::is_static();
    if is_own && file::read_link(c"/proc/self/exe", &mut path).is_some() {
        EXECUTABLE.set(path);
    }
}

/// The path of the program.
pub(crate) fn executable() -> &'static [u8] {
    let remembered = EXECUTABLE.get().and_then(|path| CStr::from_bytes_until_nul(path).ok());
    let given = || match process::auxiliary_value(libc::AT_EXECFN) {
        0 => c"",
        // SAFETY: the kernel leaves this string on the first stack.
        path => unsafe { CStr::from_ptr(path as *const c_char) },
    };
    remembered.unwrap_or_else(given).to_bytes()
}

/// Shows `visit` each module, the executable first, until it gives a result.
///
/// This holds a lock of the loader's, under which the loader calls `free`. So the caller must
/// hold no lock of the allocator's.
pub(crate) fn find_map<T>(mut visit: impl FnMut(&Module) -> Option<T>) -> Option<T> {
    type ModuleStep<'a> = &'a mut dyn FnMut(&Module) -> bool;

    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the data that `find_map` gave it.
        unsafe {
            let info = &*info;
            let headers = match info.dlpi_phdr.is_null() {
                true => &[],
                false => slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            };
            let module = Module::new(info.dlpi_addr as usize, info.dlpi_name, headers);
            c_int::from((*data.cast::<ModuleStep>())(&module))
        }
    }

    let mut result = None;
    let mut closure: ModuleStep = &mut |module| {
        result = visit(module);
        result.is_some()
    };
    // SAFETY: `step` gets the type of data that it expects.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut closure).cast()) };
    result
}

/// Whether `dlclose` has removed any module. It takes the same lock.
pub(crate) fn any_was_unloaded() -> bool {
    unsafe extern "C" fn step(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description.
        if unsafe { (*info).dlpi_subs } == 0 { -1 } else { 1 }
    }
    // SAFETY: `step` takes no data.
    unsafe { libc::dl_iterate_phdr(Some(step), core::ptr::null_mut()) > 0 }
}

/// Shows `visit` the module that has `address`. With glibc 2.35 or later this takes no lock, and
/// otherwise it is as [`find_map`].
pub(crate) fn around<T>(address: usize, mut visit: impl FnMut(&Module) -> Option<T>) -> Option<T> {
    let Some(found) = link_map::find_object(address) else { return by_search(address, visit) };
    let (map, start) = found?;
    // SAFETY: the loader just described the module. Only a program that unloads code while it runs
    // or reports on it can take it away.
    let module = unsafe {
        let map = map.as_ref()?;
        let is_first = map.name.as_ref().is_none_or(|&byte| byte == 0);
        let headers =
            if is_first { Some(link_map::executable_headers()) } else { headers_at(start) };
        headers.map(|headers| Module::new(map.bias, map.name, headers))
    };
    // Tools that edit a library, such as `patchelf`, may move its headers.
    match module {
        Some(module) => visit(&module),
        None => by_search(address, visit),
    }
}

pub(crate) fn by_search<T>(
    address: usize,
    mut visit: impl FnMut(&Module) -> Option<T>,
) -> Option<T> {
    find_map(|module| module.range().contains(&address).then(|| visit(module)))?
}

/// The program headers of a library, which linkers put on its first page, after the file header.
///
/// # Safety
/// `start` is the first address of a module that stays loaded during `'a`.
pub(super) unsafe fn headers_at<'a>(start: usize) -> Option<&'a [Elf64_Phdr]> {
    // SAFETY: all reads are from the first page.
    unsafe {
        let file = ((start & !4095) as *const Elf64_Ehdr).as_ref()?;
        let (offset, count) = (file.e_phoff as usize, usize::from(file.e_phnum));
        let fits = offset.is_multiple_of(8)
            && offset.saturating_add(count * size_of::<Elf64_Phdr>()) <= 4096;
        let headers = (&raw const *file).addr().wrapping_add(offset) as *const Elf64_Phdr;
        (file.e_ident.starts_with(b"\x7fELF") && fits)
            .then(|| slice::from_raw_parts(headers, count))
    }
}
