//! The functions that the executable doesn't export. Only its file has their names, unless it is stripped.

use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};

use super::module;
use crate::os::file::Descriptor;
use crate::sys::process;

const SHT_SYMTAB: u32 = 2;
const STT_FUNC: u8 = 2;
/// The symbols that are read at once.
const BATCH: usize = 64;

/// The address of a global function of the executable's. `name` has fewer than 64 bytes.
pub(crate) fn function(name: &str) -> Option<usize> {
    let file = Descriptor::open(c"/proc/thread-self/exe", libc::O_RDONLY).ok()?;
    let found = find(file, name.as_bytes());
    file.close();
    let (value, entry) = found?;
    // The file is another if the program was run through the loader.
    let start = process::auxiliary_value(libc::AT_ENTRY);
    let bias = module::find_map(|it| it.range().contains(&start).then(|| it.bias()))?;
    (bias.wrapping_add(entry) == start).then_some(bias.wrapping_add(value))
}

/// The values of the function's symbol and of the file's entry point.
fn find(file: Descriptor, name: &[u8]) -> Option<(usize, usize)> {
    // SAFETY: these types are made of integers.
    unsafe {
        let header: Elf64_Ehdr = read(file, 0)?;
        let section = |index: usize| {
            read::<Elf64_Shdr>(file, header.e_shoff as usize + index * size_of::<Elf64_Shdr>())
        };
        let table =
            (0..header.e_shnum.into()).map_while(section).find(|it| it.sh_type == SHT_SYMTAB)?;
        let names = section(table.sh_link as usize)?.sh_offset as usize;
        let is_wanted = |symbol: &Elf64_Sym| {
            let is_named =
                |text: [u8; 64]| text.strip_prefix(name).is_some_and(|rest| rest.starts_with(&[0]));
            symbol.st_info & 0xf == STT_FUNC
                && symbol.st_shndx != 0
                && read(file, names + symbol.st_name as usize).is_some_and(is_named)
        };
        let indices = 0..table.sh_size as usize / size_of::<Elf64_Sym>();
        let batch = |first| {
            read::<[Elf64_Sym; BATCH]>(
                file,
                table.sh_offset as usize + first * size_of::<Elf64_Sym>(),
            )
        };
        let symbols = indices.clone().step_by(BATCH).map_while(batch).flatten();
        Some((
            symbols.take(indices.len()).find(is_wanted)?.st_value as usize,
            header.e_entry as usize,
        ))
    }
}

/// The value at an offset of the file. What lies past the file's end is zero.
///
/// # Safety
/// Any bytes are a `T`.
unsafe fn read<T>(file: Descriptor, offset: usize) -> Option<T> {
    // SAFETY: as the caller promised.
    unsafe {
        let mut value: T = core::mem::zeroed();
        let bytes = core::slice::from_raw_parts_mut((&raw mut value).cast(), size_of::<T>());
        file.read_at(bytes, offset).ok().filter(|&len| len != 0).map(|_| value)
    }
}
