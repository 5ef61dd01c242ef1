//! The `slimguard` command: runs programs on the allocator and explains what it finds.
#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod attach;
mod chart;
mod check;
mod compare;
mod findings;
mod install;
mod launch;
mod leaks;
mod library;
mod logs;
mod monitor;
#[expect(unsafe_code, reason = "owns signals, waiting and the loader")]
mod os;
mod output;
mod preload;
mod profile;
mod report;
mod run;
mod sample;
mod sites;
mod suppress;
mod symbolize;
mod symbols;
mod text;
mod trace;

use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use os::Exit;

/// Run any program on a hardened allocator: locate heap faults, find leaks, trace and chart.
#[derive(Parser)]
#[command(
    name = "slimguard",
    version,
    after_help = "Examples:
  slimguard run -- ./server --port 8080
  slimguard check -- ./tests
  slimguard leaks -- ./tests
  slimguard profile --flamegraph heap.svg -- ./app
  slimguard trace --output app.trace -- ./app && slimguard show --summary app.trace
  slimguard compare --with glibc --with slimguard --svg memory.svg -- ./app
  slimguard stats --pid 1234
  slimguard monitor --pid 1234 --svg usage.svg"
)]
enum Cli {
    /// Run a program and its children on the allocator, and locate their heap faults
    Run(run::Args),
    /// Find the heap bugs and leaks of a program and its children, with every check on
    Check(check::Args),
    /// List the blocks that a program lost, by source line
    Leaks(leaks::Args),
    /// Record every allocation and free of a program
    Trace(trace::record::Args),
    /// List the source lines that hold a program's memory, from a sample of its blocks
    Profile(profile::record::Args),
    /// Print the statistics of a running process, or keep them in a file for Prometheus
    Stats(attach::stats::Args),
    /// Have a running process give its free memory back
    Trim(attach::trim::Args),
    /// Print, filter or sum a trace, or show saved profiles
    Show(trace::show::Args),
    /// Copy a log, with functions and source lines in place of the offsets in its reports
    Symbolize(symbolize::Args),
    /// Compare a program's time and memory on several allocators
    Compare(compare::Args),
    /// Chart the memory, CPU, disk and network use of a process tree
    Monitor(monitor::Args),
    /// Write the C libraries, the header, pkg-config and CMake files, and man pages
    Install(install::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  source <(slimguard completions bash)")]
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
    /// Print the file that provides this process's `malloc`; `compare` checks libraries with it
    #[command(hide = true)]
    MallocProvider,
}

fn execute(cli: Cli) -> Result<Exit> {
    let output = match cli {
        Cli::Run(args) => return run::run(&args),
        Cli::Check(args) => return check::run(&args),
        Cli::Leaks(args) => return leaks::run(&args),
        Cli::Trace(args) => return trace::record::run(&args),
        Cli::Profile(args) => return profile::record::run(&args),
        Cli::Stats(args) => return attach::stats::run(&args),
        Cli::Trim(args) => return attach::trim::run(&args),
        Cli::Show(args) => return trace::show::run(&args),
        Cli::Symbolize(args) => return symbolize::run(&args),
        Cli::Compare(args) => return compare::run(&args),
        Cli::Monitor(args) => return monitor::run(&args),
        Cli::Install(args) => return install::run(&args, Cli::command()),
        Cli::MallocProvider => os::malloc_provider(),
        Cli::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "slimguard", &mut script);
            script
        }
    };
    io::stdout().write_all(&output)?;
    Ok(Exit::SUCCESS)
}

fn main() {
    let exit = execute(Cli::parse()).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return Exit::Signal(libc::SIGPIPE);
        }
        text::say(text::BAD, format_args!("{error:#}"));
        Exit::Code(error.downcast_ref::<os::CannotStart>().map_or(2, os::CannotStart::status))
    });
    exit.leave()
}
