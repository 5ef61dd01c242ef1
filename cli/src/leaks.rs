//! `slimguard leaks`.

use anyhow::Result;

use crate::findings::{Checks, Search};
use crate::os::Exit;
use crate::suppress::Subject;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard leaks -- ./app
  slimguard leaks --wrapper xmalloc --suppress 'libfontconfig' -- ./app
  slimguard leaks --only 'test_*' --sarif leaks.sarif --suppressions known.txt -- make check
  slimguard leaks -o leaks_signal=40 -- ./server        each signal 40 runs a check

Without --error-exitcode, the exit status is the program's if it failed, 1 if blocks were lost, 2 if
no check finished, and otherwise 0. A process that ends by a signal or _exit() is not checked then.")]
pub struct Args {
    #[command(flatten)]
    checks: Checks,
}

pub fn run(args: &Args) -> Result<Exit> {
    args.checks.run(&Search::plain(Subject::Leaks))
}
