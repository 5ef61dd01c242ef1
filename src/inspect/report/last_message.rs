//! The message that a core file has.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicPtr, Ordering::AcqRel};

use crate::loader::link_map;
use crate::sys::memory::{self, Access};

/// A multiple of every page size.
const BYTES: usize = 64 << 10;

/// glibc's `struct abort_msg_s`. It fills a mapping, which whoever replaces it unmaps.
#[repr(C)]
struct Message {
    mapped_bytes: u32,
    /// The last byte always stays zero.
    text: [u8; BYTES - 4],
}

/// Stands in where there is no shared glibc.
static OWN_MESSAGE: AtomicPtr<Message> = AtomicPtr::new(core::ptr::null_mut());

struct Rest<'a>(&'a mut [u8]);

impl Write for Rest<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.split_off_mut(..text.len()).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        Ok(())
    }
}

/// Leaves `text` in `__abort_msg`, where debuggers and crash collectors look for a last message.
pub(crate) fn leave_message(text: &dyn fmt::Display) {
    let Some(start) = memory::map(BYTES, Access::ReadWrite) else { return };
    // SAFETY: the new mapping is ours alone, and its zeros are a `Message`. glibc's variable is a
    // pointer that it too only swaps, to a mapping that starts with its own length.
    unsafe {
        let message = &mut *(start as *mut Message);
        message.mapped_bytes = BYTES as u32;
        let _ = write!(Rest(&mut message.text[..BYTES - 5]), "{text}");
        // This parts it from neighbouring mappings, which gdb's `gcore` reads only up to a guard.
        memory::protect(start, BYTES, Access::Read);
        let variable = link_map::glibc_symbol("__abort_msg");
        let variable = variable.map_or(&OWN_MESSAGE, |at| AtomicPtr::from_ptr(at as *mut _));
        let old = variable.swap(start as *mut Message, AcqRel);
        if !old.is_null() {
            memory::unmap(old.addr(), *old.cast::<u32>() as usize);
        }
    }
}
