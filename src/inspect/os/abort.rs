//! The end of the process, and the message that a core file then has.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicPtr, Ordering::AcqRel};

use crate::inspect::stack::loader;
use crate::sys::syscall;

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
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    // SAFETY: the new mapping is ours alone, and its zeros are a `Message`. glibc's variable is a
    // pointer that it too only swaps, to a mapping that starts with its own length.
    unsafe {
        let Ok(start) = syscall(libc::SYS_mmap, [0, BYTES, access, flags, usize::MAX, 0]) else {
            return;
        };
        let message = &mut *(start as *mut Message);
        message.mapped_bytes = BYTES as u32;
        let _ = write!(Rest(&mut message.text[..BYTES - 5]), "{text}");
        // This parts it from neighbouring mappings, which gdb's `gcore` reads only up to a guard.
        let _ = syscall(libc::SYS_mprotect, [start, BYTES, libc::PROT_READ as usize, 0, 0, 0]);
        let variable = loader::glibc_symbol("__abort_msg");
        let variable = variable.map_or(&OWN_MESSAGE, |at| AtomicPtr::from_ptr(at as *mut _));
        let old = variable.swap(start as *mut Message, AcqRel);
        if !old.is_null() {
            let _ =
                syscall(libc::SYS_munmap, [old.addr(), *old.cast::<u32>() as usize, 0, 0, 0, 0]);
        }
    }
}

/// Ends the process with `SIGABRT`, even if the signal is blocked, ignored or handled.
pub(crate) fn abort() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}
