//! How much memory, address space and mappings the system would give this process.

use core::ffi::CStr;

use super::bytes::Bytes;
use super::{file, sandbox};
use crate::sys::process;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The bytes that are available now, and no more than any control group of the process may have.
    pub(crate) memory: usize,
    pub(crate) address_space: usize,
    pub(crate) mappings: usize,
}

/// What is assumed where `/proc` can't be read. The last is Linux's default.
const ASSUMED: Limits = Limits { memory: 1 << 30, address_space: usize::MAX, mappings: 65_530 };

/// For each version of control groups: its controllers in `/proc/self/cgroup`, its mount, and the file of its limit.
const GROUPS: [(&str, &str, &str); 2] = [
    ("", "/sys/fs/cgroup", "/memory.max\0"),
    ("memory", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes\0"),
];

impl Limits {
    #[inline(never)]
    pub(crate) fn read() -> Self {
        if !sandbox::allows(&[libc::SYS_openat]) {
            return ASSUMED;
        }
        let mut buffer = [0; 2048];
        let figures = text(c"/proc/meminfo", &mut buffer);
        let bytes = |name| {
            figures.lines().find_map(|line| number(line.strip_prefix(name)?)?.checked_mul(1024))
        };
        let available = bytes("MemAvailable:").unwrap_or(ASSUMED.memory);
        // With strict accounting, pages count from when they are mapped.
        let uncommitted = bytes("CommitLimit:")
            .zip(bytes("Committed_AS:"))
            .map(|(limit, used)| limit.saturating_sub(used));
        let uncommitted =
            uncommitted.filter(|_| number_in(c"/proc/sys/vm/overcommit_memory") == Some(2));
        Self {
            memory: available
                .min(least_of_groups(text(c"/proc/self/cgroup", &mut buffer), number_in)),
            address_space: process::address_space().min(uncommitted.unwrap_or(usize::MAX)),
            mappings: number_in(c"/proc/sys/vm/max_map_count").unwrap_or(ASSUMED.mappings),
        }
    }
}

/// The least limit on memory of the groups in `list` and of those above them.
fn least_of_groups(list: &str, read: impl Fn(&CStr) -> Option<usize>) -> usize {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (_, mount, name) =
            GROUPS.iter().find(|it| controllers.split(',').any(|each| each == it.0))?;
        let folders =
            core::iter::successors(Some(group), |folder| Some(folder.rsplit_once('/')?.0));
        let of_folder = |folder: &str| {
            let mut path = Bytes::<512>::new();
            [*mount, folder, name]
                .into_iter()
                .try_for_each(|part| path.push(part.as_bytes()))
                .ok()?;
            read(CStr::from_bytes_with_nul(path.get()).ok()?)
        };
        folders.filter_map(of_folder).min()
    };
    list.lines().filter_map(of_line).min().unwrap_or(usize::MAX)
}

fn text<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a str {
    let len = file::read_start(path, buffer).unwrap_or(0);
    buffer.get(..len).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
}

fn number(text: &str) -> Option<usize> {
    text.split_ascii_whitespace().next()?.parse().ok()
}

fn number_in(path: &CStr) -> Option<usize> {
    number(text(path, &mut [0; 32]))
}

#[test]
fn the_limit_of_a_control_group_binds_those_below_it() {
    let read = |path: &CStr| match path.to_str().unwrap() {
        "/sys/fs/cgroup/memory.max" => Some(900),
        "/sys/fs/cgroup/a/memory.max" => Some(500),
        "/sys/fs/cgroup/a/b:c/memory.max" => Some(700),
        "/sys/fs/cgroup/memory/old/memory.limit_in_bytes" => Some(300),
        _ => None,
    };
    assert_eq!(least_of_groups("0::/a/b:c\n", read), 500);
    assert_eq!(least_of_groups("0::/\n", read), 900);
    assert_eq!(least_of_groups("5:cpu:/a\n4:memory,x:/old/job\n0::/other\n", read), 300);
    assert_eq!(least_of_groups("", read), usize::MAX);
}
