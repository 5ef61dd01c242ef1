//! `slimguard run`.

use anyhow::Result;

use crate::findings::{Checks, Search};
use crate::os::Exit;
use crate::suppress::Subject;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard run -- ./app input.txt
  slimguard run --preset debug -- ./app       give each block a guard page
  slimguard run -o on_fault=report -- ./app   block each fault and go on
  slimguard run -o help=on -- true            list the options
  slimguard run --error-exitcode 99 --only 'test_*' --json --output faults.json -- make check")]
pub struct Args {
    #[command(flatten)]
    checks: Checks,
}

pub fn run(args: &Args) -> Result<Exit> {
    args.checks.run(&Search::plain(Subject::Faults))
}
