//! The environment, read without `getenv`, which shells replace with code that allocates.

use core::ffi::{CStr, c_char};

use super::file::Descriptor;
use crate::sys::{MappedVec, process};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// Whether the process has more privilege than whoever set its environment.
pub(crate) fn is_secure() -> bool {
    process::auxiliary_value(libc::AT_SECURE) != 0
}

/// The path that was given to `exec`.
pub(crate) fn executed_path() -> Option<&'static [u8]> {
    let path = process::auxiliary_value(libc::AT_EXECFN) as *const c_char;
    // SAFETY: the kernel leaves this string on the first stack.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes())
}

/// Calls `read` with the value of a variable, which is empty if it is not set.
pub fn with_variable<T>(name: &str, read: impl FnOnce(&[u8]) -> T) -> T {
    // SAFETY: like `getenv`, this relies on no other thread changing the environment meanwhile.
    let list = unsafe { environ };
    if list.is_null() {
        // A program's `preinit_array` can allocate before libc has set the pointer.
        let copy = initial_environment().unwrap_or_default();
        return read(find(copy.split(|&byte| byte == 0), name));
    }
    // SAFETY: the list holds C strings and ends with null, where `map_while` stops.
    let entries = (0..).map_while(|i| unsafe {
        let entry = *list.add(i);
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    });
    read(find(entries, name))
}

fn find<'a>(mut entries: impl Iterator<Item = &'a [u8]>, name: &str) -> &'a [u8] {
    entries.find_map(|e| e.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).unwrap_or_default()
}

fn initial_environment() -> Option<MappedVec<u8>> {
    let file = Descriptor::open(c"/proc/self/environ", libc::O_RDONLY).ok()?;
    let (mut all, mut chunk) = (MappedVec::new(), [0; 512]);
    while let Ok(len @ 1..) = file.read(&mut chunk) {
        if chunk.iter().take(len).try_for_each(|&byte| all.push(byte)).is_none() {
            break;
        }
    }
    file.close();
    Some(all)
}

#[test]
fn both_ways_find_the_same_value() {
    let path = std::env::var("PATH").unwrap();
    with_variable("PATH", |value| assert_eq!(value, path.as_bytes()));
    with_variable("PAT", |value| assert_eq!(value, b""));
    let copy = initial_environment().unwrap();
    assert_eq!(find(copy.split(|&byte| byte == 0), "PATH"), path.as_bytes());
}
