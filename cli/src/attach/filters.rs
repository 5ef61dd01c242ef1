//! Whether a thread's seccomp filters let it make the calls of the knock.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use libc::*;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::kernel;
use super::process::status;

/// The first three must work. The others may fail.
pub const CALLS: [c_long; 9] = [
    SYS_restart_syscall,
    SYS_rt_sigpending,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_mmap,
    SYS_munmap,
    SYS_mprotect,
    SYS_madvise,
    SYS_futex,
];
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const CAP_SYS_ADMIN: u32 = 21;

#[derive(PartialEq)]
pub enum Filters {
    Harmless,
    /// They can be read once the thread is stopped.
    Unread,
}

impl Filters {
    /// What can be told of the thread that has this folder, without stopping it.
    pub fn of(thread: &Path) -> Result<Self> {
        let own = Path::new("/proc/thread-self");
        let is_filtered = |folder| status(folder, "Seccomp").is_some_and(|mode| mode != "0");
        if !is_filtered(thread) || has_only_our_containers(thread) && kernel::rehearse() {
            return Ok(Self::Harmless);
        }
        let capabilities =
            status(own, "CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok());
        let may_read =
            !is_filtered(own) && capabilities.is_some_and(|bits| bits >> CAP_SYS_ADMIN & 1 != 0);
        ensure!(
            may_read,
            "it has a seccomp filter, which only root can check, from outside any container"
        );
        Ok(Self::Unread)
    }
}

/// Filters are inherited, and never removed. So if the thread has as many as we and our first process have, then none of
/// us has added to those that the container started all with.
fn has_only_our_containers(thread: &Path) -> bool {
    let facts = |folder: &Path| {
        Some((status(folder, "Seccomp_filters")?, fs::read_link(folder.join("ns/pid")).ok()?))
    };
    facts(thread).is_some_and(|theirs| {
        theirs.0 != "0"
            && status(Path::new("/proc/1"), "Seccomp_filters").as_ref() == Some(&theirs.0)
            && facts(Path::new("/proc/thread-self")) == Some(theirs)
    })
}

/// Reads the filters of a stopped thread.
pub fn allow_knock(thread: Pid) -> bool {
    let allows = |code: &[sock_filter]| {
        CALLS.iter().enumerate().all(|(at, &call)| {
            let suits = |action| {
                matches!(action, SECCOMP_RET_ALLOW | SECCOMP_RET_LOG)
                    || at >= 3 && action == SECCOMP_RET_ERRNO
            };
            actions(code, call as u32).into_iter().all(suits)
        })
    };
    let verdict = |index| match kernel::filter(thread, index) {
        Ok(code) if allows(&code) => None,
        result => Some(matches!(result, Err(Errno::ENOENT))),
    };
    (0..).find_map(verdict) == Some(true)
}

/// All that a filter may do about a call, whatever its arguments are. What we can't follow counts as killing.
fn actions(code: &[sock_filter], call: u32) -> HashSet<u32> {
    // A state is the place in the code, and the accumulator if that is known. Jumps only go forwards.
    let (mut open, mut seen, mut actions) = (vec![(0usize, None)], HashSet::new(), HashSet::new());
    while let Some((at, value)) = open.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = code.get(at).filter(|_| seen.len() < 1 << 16)
        else {
            return [SECCOMP_RET_KILL_PROCESS].into();
        };
        if !seen.insert((at, value)) {
            continue;
        }
        let (code, next) = (u32::from(code), at + 1);
        match code & 7 {
            BPF_RET if code == BPF_RET | BPF_K => _ = actions.insert(k & SECCOMP_RET_ACTION_FULL),
            BPF_RET => _ = actions.insert(SECCOMP_RET_KILL_PROCESS),
            BPF_JMP if code == BPF_JMP | BPF_JA => open.push((next + k as usize, value)),
            BPF_JMP => {
                let holds = value.and_then(|value: u32| match code & !7 {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                let ways = [(true, jt), (false, jf)]
                    .into_iter()
                    .filter(|way| holds.is_none_or(|it| it == way.0));
                open.extend(ways.map(|(_, skip)| (next + usize::from(skip), value)));
            }
            BPF_LD if code == BPF_LD | BPF_W | BPF_ABS && k == 0 => open.push((next, Some(call))),
            BPF_LD if code == BPF_LD | BPF_W | BPF_ABS && k == 4 => {
                open.push((next, Some(AUDIT_ARCH_X86_64)))
            }
            _ => open.push((next, None)),
        }
    }
    actions
}

#[test]
fn a_filter_is_followed_by_the_calls_number_and_both_ways_by_its_arguments() {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let (load, give) =
        (|at| step(BPF_LD | BPF_W | BPF_ABS, at, 0, 0), |action| step(BPF_RET, action, 0, 0));
    let code = [
        load(4),
        step(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 0, 8),
        load(0),
        step(BPF_JMP | BPF_JGT, 20, 6, 0),
        step(BPF_JMP | BPF_JGE, 10, 0, 3),
        step(BPF_JMP | BPF_JSET, 1, 6, 0),
        load(16),
        step(BPF_JMP | BPF_JEQ, 7, 0, 1),
        give(SECCOMP_RET_ALLOW),
        give(SECCOMP_RET_ERRNO | 1),
        give(SECCOMP_RET_TRAP),
        give(SECCOMP_RET_LOG),
        step(BPF_JMP | BPF_JA, 9, 0, 0),
    ];
    assert_eq!(actions(&code, 9), [SECCOMP_RET_ALLOW].into());
    assert_eq!(actions(&code, 10), [SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO].into());
    assert_eq!(actions(&code, 21), [SECCOMP_RET_TRAP].into());
    assert_eq!(actions(&code, 11), [SECCOMP_RET_KILL_PROCESS].into());
}
