//! The kernel's scan of a page map, which `nix` doesn't wrap.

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
