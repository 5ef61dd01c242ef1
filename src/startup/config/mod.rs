//! `/etc/slimguard.conf`, where root gives options by executable. Nothing here allocates.
//!
//! Whoever starts a set-uid program chooses its arguments, its working directory and the link that
//! it is started by. So a program is known by the kernel's word alone, and in such a process a path
//! counts only if nobody but root can change where it leads.

mod syntax;

use core::ffi::CStr;
use core::fmt::{Arguments, Write};

use syntax::Rule;

use crate::log::{Escaped, Message};
use crate::options::parse::Parser;
use crate::options::{Options, Path};
use crate::os::file::{self, Descriptor};
use crate::os::window::Window;
use crate::os::{environment, status::Status};
use crate::startup::program;
use crate::sys::{Errno, process};

pub(super) const FILE: &CStr = c"/etc/slimguard.conf";
const MOST_BYTES: usize = 64 << 10;

/// What the file says of this program.
pub(super) struct Verdict {
    pub(super) options: Options,
    pub(super) is_handed_back: bool,
}

struct Reader<'a> {
    executable: &'a [u8],
    status: Option<Status>,
    is_secure: bool,
    has_complained: bool,
}

/// Applies the file to `base`, if there is one that can be trusted.
pub(super) fn read(base: &Options) -> Option<Verdict> {
    let file = match Descriptor::open(FILE, libc::O_RDONLY | libc::O_NONBLOCK) {
        Ok(file) => file,
        Err(Errno(libc::ENOENT)) => return None,
        Err(_) => {
            // A program that a security policy keeps from the file has done nothing wrong.
            Status::of(FILE.to_bytes()).filter(|status| !status.is_readable_by_all())?;
            return ignore("only some users can read it");
        }
    };
    let contents = contents(file);
    file.close();
    match contents {
        Ok((buffer, len)) => Some(apply(buffer.get(..len)?, base)),
        Err(reason) => ignore(reason),
    }
}

fn ignore(reason: &str) -> Option<Verdict> {
    let _ =
        writeln!(Message::new(), "slimguard: {} is ignored: {reason}", Escaped(FILE.to_bytes()));
    None
}

fn contents(file: Descriptor) -> Result<(Window, usize), &'static str> {
    let status = Status::of_open(file).filter(Status::is_regular).ok_or("it is not a file")?;
    if !status.is_roots_alone() {
        return Err("root must own it, and nobody else may write to it");
    }
    let (mut buffer, mut len) = (Window::private(MOST_BYTES + 1).ok_or("out of memory")?, 0);
    while let more @ 1.. = file.read(&mut buffer[len..]).map_err(|_| "it can't be read")? {
        len += more;
    }
    match &buffer[..len] {
        text if text.len() > MOST_BYTES => Err("it is larger than 64 KiB"),
        text if text.contains(&0) => Err("it has NUL bytes, as UTF-16 does; save it as UTF-8"),
        _ => Ok((buffer, len)),
    }
}

#[inline(never)]
fn apply(text: &[u8], base: &Options) -> Verdict {
    const LINK: &CStr = c"/proc/self/exe";
    let (is_secure, mut buffer) = (environment::is_secure(), [0; 1024]);
    // With no interpreter, the link names the loader, which was run as a command.
    let is_direct = process::auxiliary_value(libc::AT_BASE) != 0;
    let (executable, status) = match file::read_link(LINK, &mut buffer).filter(|_| is_direct) {
        Some(path) => (path, Status::of(LINK.to_bytes())),
        None if is_secure => (&[][..], None),
        None => {
            environment::executed_path().map_or((&[][..], None), |path| (path, Status::of(path)))
        }
    };
    let mut reader = Reader { executable, status, is_secure, has_complained: false };
    let mut verdict = Verdict { options: *base, is_handed_back: false };
    for is_for_all in [true, false] {
        for (line, rule) in syntax::rules(text) {
            match rule {
                Ok(rule) if (rule.program == b"*") == is_for_all => {
                    reader.follow(line, rule, &mut verdict);
                }
                Ok(_) => {}
                Err(mistake) => reader.complain(line, format_args!("{mistake}")),
            }
        }
    }
    if is_secure {
        drop_unsafe_paths(&mut verdict.options, base);
    }
    verdict
}

impl Reader<'_> {
    /// Every program tells of the first mistake, since its line may never match any.
    fn complain(&mut self, line: usize, mistake: Arguments) {
        if !core::mem::replace(&mut self.has_complained, true) {
            let file = Escaped(FILE.to_bytes());
            let _ = writeln!(Message::new(), "slimguard: {file}, line {line}: {mistake}");
        }
    }

    fn follow(&mut self, line: usize, rule: Rule, verdict: &mut Verdict) {
        let mut options = verdict.options;
        let mut parser = Parser::new(rule.options.unwrap_or_default());
        while let Err(error) = parser.run(&mut options) {
            self.complain(line, format_args!("{error}"));
        }
        if rule.program == b"*" || self.is_named(line, rule.program) {
            *verdict = Verdict { options, is_handed_back: rule.options.is_none() };
        }
    }

    fn is_named(&mut self, line: usize, program: &[u8]) -> bool {
        let (fits, path) = if program.iter().any(|byte| b"*?".contains(byte)) {
            (program::matches(program, self.executable), self.executable)
        } else {
            let status = Status::of(program);
            if status.is_some_and(|status| !status.is_regular()) {
                self.complain(line, format_args!("the path is not a file; use * for many"));
            }
            (status.zip(self.status).is_some_and(|(a, b)| a.is_same_file(&b)), program)
        };
        let is_refused = fits && self.is_secure && !is_fixed_by_root(path);
        if is_refused {
            self.complain(line, format_args!("ignored, {}", Unsafe(path)));
        }
        fits && !is_refused
    }
}

/// Whether only root can change what `path` leads to.
fn is_fixed_by_root(path: &[u8]) -> bool {
    let mut directories = (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..=at]);
    path.starts_with(b"/")
        && directories.all(|directory| Status::of(directory).is_some_and(|s| s.is_roots_alone()))
        && Status::of_link(path).is_none_or(|status| !status.is_link())
}

/// A privileged process must not write to a place of its caller's choosing.
fn drop_unsafe_paths(options: &mut Options, base: &Options) {
    let profiles = |o: &Options| (o.profile, o.profile_signal, o.profile_file);
    let profile_changed = profiles(options) != profiles(base);
    for (is_from_the_file, path) in [
        (options.log != base.log, &mut options.log),
        (options.trace_file != base.trace_file, &mut options.trace_file),
        (profile_changed, &mut options.profile_file),
    ] {
        if let Some(text) = path.get().filter(|text| is_from_the_file && !is_fixed_by_root(text)) {
            let file = Escaped(FILE.to_bytes());
            let _ = writeln!(Message::new(), "slimguard: {file}: not writing, {}", Unsafe(text));
            *path = Path::NONE;
        }
    }
}

/// Why a path was refused.
struct Unsafe<'a>(&'a [u8]);

impl core::fmt::Display for Unsafe<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(
            f,
            "since this program is privileged and \"{}\" is relative, a symbolic link, \
             or not in root's directories alone",
            Escaped(self.0)
        )
    }
}
