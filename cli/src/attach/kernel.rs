//! The system calls that `nix` doesn't wrap.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The bytes of a range whose pages are present and not the zero page. `PAGEMAP_SCAN` came in Linux 6.7.
pub fn scan(pagemap: &File, range: Range<u64>, page: u64) -> nix::Result<u64> {
    let blank = libc::page_region { start: 0, end: 0, categories: 0 };
    let mut runs = vec![blank; ((range.end - range.start) / page).div_ceil(2) as usize];
    let mut request = libc::pm_scan_arg {
        size: size_of::<libc::pm_scan_arg>() as u64,
        flags: 0,
        start: range.start,
        end: range.end,
        walk_end: 0,
        vec: runs.as_mut_ptr() as u64,
        vec_len: runs.len() as u64,
        max_pages: 0,
        category_inverted: libc::PAGE_IS_PFNZERO.into(),
        category_mask: (libc::PAGE_IS_PRESENT | libc::PAGE_IS_PFNZERO).into(),
        category_anyof_mask: 0,
        return_mask: libc::PAGE_IS_PRESENT.into(),
    };
    // SAFETY: the kernel writes only the request, and as many runs as that says there is room for.
    let count = Errno::result(unsafe {
        libc::ioctl(pagemap.as_raw_fd(), libc::PAGEMAP_SCAN, &raw mut request)
    })?;
    Ok(runs.iter().take(count as usize).map(|run| run.end - run.start).sum())
}

/// One of the seccomp filters of a thread that we have stopped. The index after the last gives `ENOENT`.
#[cfg(target_arch = "x86_64")]
pub fn filter(thread: nix::unistd::Pid, index: usize) -> nix::Result<Vec<libc::sock_filter>> {
    const PTRACE_SECCOMP_GET_FILTER: libc::c_long = 0x420c;
    let mut code =
        vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
    let thread = libc::c_long::from(thread.as_raw());
    // SAFETY: no filter is longer than the buffer.
    let len = unsafe {
        libc::syscall(libc::SYS_ptrace, PTRACE_SECCOMP_GET_FILTER, thread, index, code.as_mut_ptr())
    };
    code.truncate(Errno::result(len)? as usize);
    Ok(code)
}

/// Makes each of the knock's calls so that it does nothing, and returns whether our seccomp filters let them through.
/// They may kill us instead.
#[cfg(target_arch = "x86_64")]
pub fn rehearse() -> bool {
    super::filters::CALLS.iter().all(|&call| {
        // SAFETY: with these arguments, none of those calls reads, writes or waits.
        let result = Errno::result(unsafe {
            libc::syscall(call, 1usize, 0usize, 0usize, 0usize, 0usize, 0usize)
        });
        matches!(result, Ok(_) | Err(Errno::EINVAL | Errno::EBADF | Errno::EINTR))
    })
}
