//! `slimguard trace`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::launch::{Launch, Plan, path_option};
use crate::os::Exit;
use crate::text;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard trace --output app.trace -- ./app
  slimguard trace --output app.trace -o stack_depth=1 -- ./app   faster, with callers only")]
pub struct Args {
    /// The file for the program's trace; its descendants write FILE.PID
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    launch: Launch,
}

pub fn run(args: &Args) -> Result<Exit> {
    // Absolute, because the program may change its folder before it starts a child.
    let output = path::absolute(&args.output)?;
    let name = output.display();
    ensure!(!name.to_string().contains("%p"), "--output cannot hold %p; pids are added for you");
    ensure!(output.is_file() || !output.exists(), "{name} is not a regular file");
    tempfile::tempfile_in(output.parent().unwrap_or(&output))
        .with_context(|| format!("cannot write {name}"))?;
    let with_suffix = |suffix: &str| {
        let mut path = output.clone().into_os_string();
        path.push(suffix);
        PathBuf::from(path)
    };
    let options = ["trace=on".into(), path_option("trace_file", &with_suffix(".%p"))?];
    let earlier = companions(&output);
    let finished = args.launch.start(&Plan { required: options.into(), ..Plan::default() })?;
    match fs::rename(with_suffix(&format!(".{}", finished.pid)), &output) {
        Ok(()) => {
            text::say(text::BOLD, format_args!("wrote {name}; read it with `slimguard show`"))
        }
        Err(error) => {
            text::say(text::BAD, format_args!("the program left no trace in {name}: {error}"));
            if finished.exit == Exit::SUCCESS {
                return Ok(Exit::Code(2));
            }
        }
    }
    let now = companions(&output);
    let more = now.difference(&earlier).count() as u64;
    if more != 0 {
        let files = text::count(more, "more file");
        text::say(text::BOLD, format_args!("the run also wrote {files}: {name}.*"));
    }
    let stale = now.intersection(&earlier).count() as u64;
    if stale != 0 {
        let files = text::count(stale, "file");
        text::warn(format_args!("{name}.* matches {files} from before this run"));
    }
    Ok(finished.exit)
}

/// The files beside `output` whose names add a pid to its own.
fn companions(output: &Path) -> BTreeSet<PathBuf> {
    let prefix = format!("{}.", output.display());
    let has_pid = |path: &PathBuf| {
        let suffix = path.to_str().and_then(|path| path.strip_prefix(&prefix));
        suffix.is_some_and(|suffix| suffix.starts_with(|c: char| c.is_ascii_digit()))
    };
    let entries = output.parent().and_then(|folder| fs::read_dir(folder).ok());
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).filter(has_pid).collect()
}
