//! `slimguard check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::findings::{Checks, Search};
use crate::os::Exit;
use crate::suppress::Subject;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard check -- ./tests
  slimguard check --exact -- ./parser input.json          stop a read of one byte too many
  slimguard check --gen-suppressions known.supp -- ./tests
  slimguard check --only 'test_*' --suppressions known.supp --sarif heap.sarif -- make check

The exit status is 1 on any finding. Otherwise it is the program's if that failed, and 2 if no check finished.
Reads of uninitialised memory, and bugs on the stack or in globals, are not found.")]
pub struct Args {
    /// Put each block's last byte against its guard page; this misaligns blocks, which can crash a correct program
    #[arg(long)]
    exact: bool,
    /// Put the guard page after each block, or before it to stop reads in front of it
    #[arg(long, value_name = "SIDE", value_parser = ["after", "before"], ignore_case = true)]
    guard: Option<String>,
    /// Write suppressions that hide the findings; a file that --suppressions names too keeps what it has
    #[arg(long, value_name = "FILE")]
    gen_suppressions: Option<PathBuf>,
    #[command(flatten)]
    checks: Checks,
}

pub fn run(args: &Args) -> Result<Exit> {
    let is_before = args.guard.as_ref().is_some_and(|side| side.eq_ignore_ascii_case("before"));
    ensure!(
        !(args.exact && is_before),
        "--exact needs the guard after the block; run once with each"
    );
    let mut options = Vec::from_iter(args.guard.iter().map(|side| format!("guard={side}")));
    options.extend(args.exact.then(|| "exact=on".into()));
    args.checks.run(&Search {
        subject: Subject::Both,
        options,
        new_suppressions: args.gen_suppressions.clone(),
    })
}
