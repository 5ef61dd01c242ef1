//! Notes of the programs that are started, from which the command tells those that went unchecked.
//!
//! They are appended to the file that `SLIMGUARD_CHILDREN` named at start-up. Each has an event, a pid, whether
//! the new program's environment keeps that variable, the options and the preloading, and the program's name. It ends with a NUL.
//!
//! | Event | Means |
//! |---|---|
//! | `serves` | This library has started in that process |
//! | `exec`, `failed` | The process is about to run another program, or could not |
//! | `spawn` | The process was made to run a program. It may have started already |
//! | `shell` | A shell is about to run a command, in a process that is not known |

use core::ffi::{CStr, c_char, c_int};
use core::fmt::Write;
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use allocator::raw::{self, Bytes};

use super::list::Id;
use super::next::next;
use crate::copies::registers::Registers;

const VARIABLE: &str = "SLIMGUARD_CHILDREN";
const OPTIONS: &str = "SLIMGUARD_OPTIONS";
const LIBRARY: &[u8] = b"libslimguard-check";
/// The most arguments of an `execl` that is noted.
const LONGEST_LIST: usize = 255;

type Environment = *const *const c_char;
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;

unsafe extern "C" {
    static mut environ: Environment;
}

/// A copy of the variable's value, since a program may write over its environment.
static PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
/// The [`fingerprint`] of the options at start-up. A child must have those, and may add more.
static OWN_OPTIONS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// The length of a text, and a hash.
fn fingerprint(text: &[u8]) -> [usize; 2] {
    [
        text.len(),
        text.iter().fold(0, |hash: usize, &byte| hash.wrapping_mul(131) ^ usize::from(byte)),
    ]
}

/// A kind of function that starts a program.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// As `execv` and `execve`.
    Exec { has_environment: bool },
    /// As `execl`, which is this other function with its list made into an array.
    ExecList(Id),
    /// As `posix_spawn`.
    Spawn,
    /// As `system`.
    Shell,
}

pub(super) fn note_start() {
    static mut COPY: Bytes<512> = Bytes::new();
    let place = &raw mut COPY;
    // SAFETY: this runs once, and nothing else refers to the copy before `PATH` does.
    let copy = unsafe { &mut *place };
    if raw::with_variable(VARIABLE, |path| {
        !path.is_empty() && copy.push(path).and(copy.push(&[0])).is_ok()
    }) {
        let own = raw::with_variable(OPTIONS, fingerprint);
        OWN_OPTIONS.iter().zip(own).for_each(|(to, word)| to.store(word, Relaxed));
        PATH.store(copy.get().as_ptr().cast_mut().cast(), Release);
        note("serves", own_pid(), true, b"");
    }
}

/// A child of `vfork` runs no handlers, so only the kernel knows.
fn own_pid() -> c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::getpid() }
}

fn note(event: &str, pid: c_int, keeps_environment: bool, name: &[u8]) {
    let (path, mut line) = (PATH.load(Acquire), Bytes::<320>::new());
    let environment = if keeps_environment { "kept" } else { "cleared" };
    let _ = write!(line, "{event} {pid} {environment} ");
    if !path.is_null()
        && line.push(&name[name.len().saturating_sub(256)..]).and(line.push(&[0])).is_ok()
    {
        // SAFETY: the copy is a string, and stays.
        raw::append(unsafe { CStr::from_ptr(path) }, line.get());
    }
}

/// Notes that a program is to run.
///
/// # Safety
/// The name is a string and the environment a list of them. Either may be null.
unsafe fn note_program(event: &str, pid: c_int, name: usize, environment: Environment) {
    // SAFETY: as the caller promised.
    unsafe {
        let text = |at: *const c_char| (!at.is_null()).then(|| CStr::from_ptr(at).to_bytes());
        let entries = || (0..).map_while(|at| text(*environment.wrapping_add(at).as_ref()?));
        let value = |name: &str| {
            entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        let is_preloaded = value("LD_PRELOAD")
            .is_some_and(|list| list.windows(LIBRARY.len()).any(|part| part == LIBRARY));
        let own = OWN_OPTIONS.each_ref().map(|word| word.load(Relaxed));
        let keeps = is_preloaded
            && value(VARIABLE).is_some_and(|path| !path.is_empty())
            && value(OPTIONS).is_some_and(|options| {
                options.windows(own[0].max(1)).any(|part| fingerprint(part) == own)
            });
        note(event, pid, keeps, text(name as _).unwrap_or_default());
    }
}

impl Start {
    /// Makes the call, with its notes. `None` leaves the call to libc.
    ///
    /// # Safety
    /// The arguments are those of a call of the function `id`, which is of this kind.
    pub(super) unsafe fn call(
        self,
        id: usize,
        registers: &Registers,
        stack: *const u8,
    ) -> Option<c_int> {
        let [first, second, third, fourth, fifth, sixth, ..] = registers.general;
        if PATH.load(Acquire).is_null() {
            return None;
        }
        // SAFETY: each function gets the caller's arguments, and ignores those that it doesn't have.
        unsafe {
            let function = |id| transmute::<usize, Function>(next(id));
            let exec = |id, arguments: usize, environment: Option<usize>| {
                let environment = environment.map_or(environ, |list| list as Environment);
                note_program("exec", own_pid(), first, environment);
                let result = function(id)(first, arguments, environment as usize, 0, 0, 0);
                note("failed", own_pid(), true, b"");
                Some(result)
            };
            match self {
                Self::Exec { has_environment } => {
                    exec(id, second, has_environment.then_some(third))
                }
                Self::ExecList(other) => {
                    let (mut list, mut array) = (registers.list(1, stack), [0; LONGEST_LIST + 1]);
                    array.iter_mut().position(|it| {
                        *it = list.next_word();
                        *it == 0
                    })?;
                    let environment = matches!(other, Id::execve).then(|| list.next_word());
                    exec(other as usize, array.as_ptr() as usize, environment)
                }
                Self::Spawn => {
                    let mut own = 0;
                    let pid = if first == 0 { &raw mut own } else { first as *mut c_int };
                    let error = function(id)(pid as usize, second, third, fourth, fifth, sixth);
                    if error == 0 {
                        note_program("spawn", *pid, second, sixth as Environment);
                    }
                    Some(error)
                }
                Self::Shell => {
                    note_program("shell", 0, first, environ);
                    None
                }
            }
        }
    }
}
