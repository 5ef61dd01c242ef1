//! What a thread's seccomp filters allow.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use libc::*;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::kernel;
use crate::attach::process::status;

/// The calls of a trim or a sampling, those that the knock adds, and the one that resumes a timed wait.
pub const HEAP: &[c_long] = &[SYS_mmap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_futex];
pub const SIGNALS: &[c_long] = &[SYS_rt_sigprocmask, SYS_rt_sigpending, SYS_rt_sigaction];
pub const RESTART: &[c_long] = &[SYS_restart_syscall];

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const CAP_SYS_ADMIN: u32 = 21;

/// What can be told of a thread's filters without stopping it.
#[derive(Clone, Copy, PartialEq)]
pub enum Filters {
    None,
    /// They are the same as ours.
    Shared,
    Readable,
    Hidden,
}

impl Filters {
    /// For the thread that has this folder.
    pub fn of(thread: &Path) -> Self {
        let own = Path::new("/proc/thread-self");
        let is_filtered = |folder| status(folder, "Seccomp").is_some_and(|mode| mode != "0");
        let capabilities = || u64::from_str_radix(&status(own, "CapEff")?, 16).ok();
        match () {
            () if !is_filtered(thread) => Self::None,
            () if has_only_our_containers(thread) => Self::Shared,
            () if !is_filtered(own)
                && capabilities().is_some_and(|bits| bits >> CAP_SYS_ADMIN & 1 != 0) =>
            {
                Self::Readable
            }
            () => Self::Hidden,
        }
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

#[derive(Clone, Copy)]
pub struct Allowed {
    /// These calls may fail, but do no harm.
    pub heap: bool,
    pub signals: bool,
    pub restart: bool,
}

impl Allowed {
    pub const ALL: Self = Self { heap: true, signals: true, restart: true };

    /// Reads the filters of a stopped thread. If that fails, nothing is allowed.
    pub fn read(thread: Pid) -> Self {
        let results = (0..).map(|index| kernel::filter(thread, index));
        let filters: nix::Result<Vec<_>> =
            results.take_while(|it| !matches!(it, Err(Errno::ENOENT))).collect();
        let allow = |calls: &[c_long], harmless: &[u32]| {
            let suits = |code: &Vec<_>| {
                calls
                    .iter()
                    .flat_map(|&call| actions(code, call as u32))
                    .all(|it| harmless.contains(&it))
            };
            filters.as_ref().is_ok_and(|filters| filters.iter().all(suits))
        };
        Self {
            heap: allow(HEAP, &[SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, SECCOMP_RET_ERRNO]),
            signals: allow(SIGNALS, &[SECCOMP_RET_ALLOW, SECCOMP_RET_LOG]),
            restart: allow(RESTART, &[SECCOMP_RET_ALLOW, SECCOMP_RET_LOG]),
        }
    }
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
