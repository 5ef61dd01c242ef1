//! Works out the options of the process, before the heap works, and opens the log. Nothing here allocates.
//!
//! They come from the build or the program, then from `/etc/slimguard.conf`, and last from the environment.
//! A privileged process takes nothing from whoever started it.

mod config;
pub(crate) mod program;

use core::fmt::{Display, Write};

use crate::loader::{link_map, module};
use crate::log::{self, Escaped, Message};
use crate::options::kind::Kind;
use crate::options::parse::Parser;
use crate::options::{IDS, Id, OnFault, Options};
use crate::os::{environment, identity, precautions};
use crate::sync::{AtomicBool, Relaxed};
use crate::sys::SetOnce;

/// The second is set if a named heap was used before a global allocator with options of its own.
static PROCESS: [SetOnce<Options>; 2] = [const { SetOnce::new() }; 2];
/// The built-in options, as the machine's file changes them for this program.
static CONFIGURED: SetOnce<Options> = SetOnce::new();

/// Set in a program whose `malloc` is its own, or an earlier library's.
pub(crate) static IS_UNSERVED: AtomicBool = AtomicBool::new(false);

/// Reads the machine's file, before the heap starts, and returns whether it hands this program back.
/// It governs the shared C library, and not a copy that was linked into an executable.
#[cold]
#[allow(dead_code, reason = "only the `malloc` family reads it")]
pub(crate) fn read_config() -> bool {
    if link_map::is_in_executable() {
        return false;
    }
    let Some(config::Verdict { mut options, is_handed_back }) = config::read(&Options::new())
    else {
        return false;
    };
    CONFIGURED.set(options);
    if is_handed_back && options.environment && !environment::is_secure() {
        environment::with_variable("SLIMGUARD_OPTIONS", |text| apply(&mut options, text));
    }
    if is_handed_back && options.verbose {
        let (file, pid) = (Escaped(config::FILE.to_bytes()), identity::process_id());
        let _ = writeln!(Message::new(), "slimguard: {file} hands this program back (pid {pid})");
    }
    is_handed_back
}

/// Applies `SLIMGUARD_OPTIONS` to `base`, opens the log, and writes what the options ask for.
#[cold]
pub(crate) fn for_process(base: Options) -> Options {
    let base = CONFIGURED.get().copied().unwrap_or(base);
    identity::start();
    log::remember_standard_error();
    module::remember_executable();
    // Whoever starts a set-uid program must not weaken it, or have it write to their choice of file.
    if !base.environment || environment::is_secure() {
        take_effect(base, b"")
    } else if program::is_left_out() {
        // Its faults are blocked, but neither stop it nor show among those of the checked programs.
        take_effect(base, b"on_fault=report,log=/dev/null,explain_segv=off")
    } else {
        environment::with_variable("SLIMGUARD_OPTIONS", |text| take_effect(base, text))
    }
}

/// The options that the process started with.
pub(crate) fn process() -> Option<&'static Options> {
    PROCESS.iter().rev().find_map(SetOnce::get)
}

/// The path that the trace streams to, with `%p` still in it.
pub(crate) fn trace_file() -> Option<&'static [u8]> {
    process()?.trace_file()
}

/// Applies the valid settings, and returns whether there were others.
fn apply(options: &mut Options, text: &[u8]) -> bool {
    let mut parser = Parser::new(text);
    core::iter::from_fn(|| parser.run(options).err()).count() != 0
}

/// Applies `text`, and does what the options ask for at start-up.
fn take_effect(mut options: Options, text: &[u8]) -> Options {
    let mistakes = apply(&mut options, text);
    let _ = PROCESS.iter().any(|place| place.set(options));
    if options.show_command {
        program::remember_command();
    }
    let writes_at_exit = options.stats || options.leaks || options.check_at_exit;
    protect_the_program(&options, writes_at_exit, mistakes);
    log::open_log(process().and_then(Options::log), writes_at_exit);

    // Only now is it known where the complaints go.
    let mut parser = Parser::new(text);
    while mistakes && let Err(error) = parser.run(&mut options) {
        let _ = writeln!(Message::new(), "slimguard: SLIMGUARD_OPTIONS: {error}");
    }
    if options.verbose && !IS_UNSERVED.load(Relaxed) {
        let _ = write_banner(&mut Message::new(), &options);
    }
    if options.help {
        let _ = write_help(&mut Message::new(), &options);
    }
    options
}

/// Keeps the diagnostics that are on from killing the program, by a signal or through its sandbox.
fn protect_the_program(options: &Options, writes_at_exit: bool, mistakes: bool) {
    let has_file = options.log().is_some() || options.trace_file().is_some() || options.profile;
    let signals = [options.stats_signal, options.leaks_signal, options.profile_signal];
    let has_handler = options.explain_segv || signals != [0; 3];
    let makes_calls = writes_at_exit || has_file || has_handler;
    // Only the C library learns of a filter that comes later, and a report must get through one.
    let reports = options.on_fault == OnFault::Report && cfg!(feature = "initial-exec");
    if makes_calls {
        precautions::before_system_calls();
    } else if reports || mistakes || options.verbose || options.help {
        precautions::before_writing();
    }
}

/// Whoever has asked for any diagnostics would take their silence for good news.
pub(crate) fn tell_if_unserved() {
    let is_watched = |options: &Options| {
        let has_file = options.log().is_some() || options.trace_file().is_some() || options.profile;
        options.verbose || options.stats || options.leaks || options.check_at_exit || has_file
    };
    if IS_UNSERVED.load(Relaxed) && process().is_some_and(is_watched) {
        let pid = identity::process_id();
        let _ = writeln!(
            Message::new(),
            "slimguard: this program is not served (pid {pid}): it has a malloc of its own, whose heap is not checked"
        );
    }
}

/// One line, with the preset and whatever differs from it.
pub(crate) fn write_banner(out: &mut dyn Write, options: &Options) -> core::fmt::Result {
    let (version, pid) = (env!("CARGO_PKG_VERSION"), identity::process_id());
    write!(out, "slimguard: version {version} is in use (pid {pid}): ")?;
    write!(out, "preset={}", options.value(Id::preset))?;
    let preset = Options::DEFAULT.with_preset(options.preset);
    for &id in IDS.iter().filter(|&&id| options.value(id) != preset.value(id)) {
        write!(out, ",{}={}", id.key().name, options.value(id))?;
    }
    writeln!(out)
}

pub(crate) fn write_help(out: &mut dyn Write, options: &Options) -> core::fmt::Result {
    writeln!(out, "slimguard: options, as SLIMGUARD_OPTIONS=key=value,... sets them:")?;
    IDS.iter().try_for_each(|&id| {
        let key = id.key();
        writeln!(out, "    {}={}", key.name, options.value(id))?;
        writeln!(out, "        {} Allowed: {}.", key.summary.trim(), key.kind)
    })
}

/// Each option's key, its meaning and the values that it allows.
pub fn option_table() -> impl Iterator<Item = (&'static str, &'static str, impl Display)> {
    IDS.iter().map(|id| id.key()).map(|key| (key.name, key.summary, key.kind))
}

/// The values of the option `preset`.
pub const PRESETS: &[&str] = match Kind::PRESET {
    Kind::Word(names) => names,
    _ => &[],
};
