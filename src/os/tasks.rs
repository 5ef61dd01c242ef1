//! What `/proc` says about the threads of this process.

use core::ffi::CStr;
use core::fmt::Write;

use super::bytes::Bytes;
use super::file::{self, Descriptor};
use super::identity;
use crate::sys::{MappedVec, syscall};

/// The start of a thread's `stat` file.
struct Status([u8; 640]);

impl Status {
    // The numbers that proc(5) gives the fields.
    const STATE: usize = 3;
    const FLAGS: usize = 9;
    const START_OF_STACK: usize = 28;
    const BLOCKED: usize = 32;

    fn of(thread: u32) -> Option<Self> {
        let (mut path, mut text) = (Bytes::<40>::new(), [0; 640]);
        write!(path, "/proc/self/task/{thread}/stat\0").ok()?;
        file::read_start(CStr::from_bytes_until_nul(path.get()).ok()?, &mut text).ok()?;
        Some(Self(text))
    }

    fn field(&self, number: usize) -> Option<&str> {
        // The second is the name, which may hold any character.
        let after_name = self.0.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(number - Self::STATE)
    }

    fn number(&self, number: usize) -> Option<usize> {
        self.field(number)?.parse().ok()
    }

    /// The first thread stays listed after it has ended.
    fn has_ended(&self) -> bool {
        self.field(Self::STATE) == Some("Z")
    }

    /// The workers of io_uring and vhost are listed as threads, but never leave the kernel.
    fn is_the_kernels(&self) -> bool {
        // `PF_IO_WORKER` and `PF_USER_WORKER`. Older kernels gave these bits other meanings.
        const WORKER: usize = 0x10 | 0x4000;
        let blocks_signals = self.number(Self::BLOCKED).is_some_and(|blocked| blocked != 0);
        blocks_signals && self.number(Self::FLAGS).is_some_and(|flags| flags & WORKER != 0)
    }
}

/// The other threads that run the program's code, in order. `known` is an earlier such list.
pub(super) fn others(known: &[u32]) -> Option<MappedVec<u32>> {
    let mut threads = list()?;
    threads.retain(|&thread| {
        let is_known = thread != identity::process_id() && known.binary_search(&thread).is_ok();
        let runs = |status: Status| !status.has_ended() && !status.is_the_kernels();
        thread != identity::thread_id() && (is_known || Status::of(thread).is_none_or(runs))
    });
    threads.sort_unstable();
    Some(threads)
}

/// If the first thread has ended: where its frames end, and the arguments and environment begin.
pub(crate) fn end_of_first_threads_frames() -> Option<usize> {
    Status::of(identity::process_id()).filter(Status::has_ended)?;
    Status::of(identity::thread_id())?.number(Status::START_OF_STACK)
}

fn list() -> Option<MappedVec<u32>> {
    const NAME_AT: usize = 19;
    let directory = Descriptor::open(c"/proc/self/task", libc::O_RDONLY).ok()?;
    let (mut threads, mut buffer) = (MappedVec::new(), [0u8; 1024]);
    let mut read = || loop {
        let arguments = [directory.0 as usize, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0];
        // SAFETY: the kernel writes no more than the length given.
        let len = unsafe { syscall(libc::SYS_getdents64, arguments) }.ok()?;
        let mut entries = buffer.get(..len)?;
        while let Some(&len) = entries.get(16..).and_then(<[u8]>::first_chunk) {
            let entry = entries.split_off(..usize::from(u16::from_ne_bytes(len)))?;
            let name = CStr::from_bytes_until_nul(entry.get(NAME_AT..)?).ok()?.to_str().ok()?;
            if let Ok(thread) = name.parse() {
                threads.push(thread)?;
            }
        }
        if len == 0 {
            return Some(());
        }
    };
    let result = read();
    directory.close();
    result.map(|()| threads)
}
