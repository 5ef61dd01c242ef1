//! `slimguard profile`.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::reader::Profile;
use super::{Outputs, View};
use crate::launch::{Launch, Plan, path_option};
use crate::os::Exit;
use crate::output::Output;
use crate::symbols::Symbols;
use crate::{attach, preload, text};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard profile -- ./app
  slimguard profile --flamegraph heap.svg --pprof heap.pb.gz -- ./app
  slimguard profile --view allocated -o profile_interval=1 -- ./app   exact, and slower
  slimguard profile --output app.profile -- ./app && slimguard show --view live app.profile
  slimguard profile --pid 1234 --duration 5m       what a running process allocates, and keeps")]
#[command(mut_arg("command", |command| command.required(false).required_unless_present("pid")))]
pub struct Args {
    #[command(flatten)]
    outputs: super::Args,
    /// Under each call site, print the stack that has the most
    #[arg(long)]
    stacks: bool,
    /// Keep the profile in this file, for `show`; those of a program's other processes are in FILE.PID
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sample a running process, until Ctrl-C is pressed
    #[arg(long, conflicts_with_all = ["command", "preset"], value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// With --pid, cover its descendants too
    #[arg(long, requires = "pid", conflicts_with = "command")]
    children: bool,
    /// With --pid, stop after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", requires = "pid", conflicts_with = "command", value_parser = text::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    launch: Launch,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut outputs = args.outputs.open()?;
    outputs.with_stacks = args.stacks;
    if let Some(pid) = args.pid {
        return of_process(pid, args, outputs);
    }
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    // Absolute, because the program may change its folder before it starts a child.
    let output = path::absolute(args.output.clone().unwrap_or(scratch.path().join("profile")))?;
    let (name, folder) = (output.display().to_string(), output.parent().unwrap_or(&output));
    ensure!(!name.contains("%p"), "--output cannot hold %p; pids are added for you");
    let is_replaceable = output.symlink_metadata().map_or(true, |status| status.is_file());
    ensure!(is_replaceable, "{name} is not a regular file");
    tempfile::tempfile_in(folder).with_context(|| format!("cannot write {name}"))?;

    let mut template = output.clone().into_os_string();
    template.push(".%p");
    let options = ["profile=on".into(), path_option("profile_file", template.as_ref())?];
    let began = SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos();
    // The profiler takes its own stacks, so the heap need not record one for every block.
    let finished =
        args.launch.start(&Plan { depth: 0, required: options.into(), ..Plan::default() })?;

    let (mut count, mut largest) = (0, None::<(u128, PathBuf, Profile)>);
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        let Some(profile) = read(&path, &name).filter(|p| u128::from(p.started) >= began) else {
            continue;
        };
        count += 1;
        let peak = profile.stacks.iter().map(|stack| u128::from(stack.peak.bytes)).sum();
        let is_first = profile.pid == finished.pid as u64;
        if largest.as_ref().is_none_or(|(most, ..)| peak > *most || peak == *most && is_first) {
            largest = Some((peak, path, profile));
        }
    }
    let Some((_, path, profile)) = largest else {
        let exit = &finished.exit;
        let hint = "one is written by exit(), and whenever the peak has grown by 8 MiB and 10%";
        text::say(text::BAD, format_args!("the program {exit} and left no profile: {hint}"));
        return Ok(if finished.exit == Exit::SUCCESS { Exit::Code(2) } else { finished.exit });
    };
    if args.output.is_some() {
        fs::rename(path, &output).with_context(|| format!("cannot write {name}"))?;
    }
    if matches!(finished.exit, Exit::Signal(_)) {
        text::warn(format_args!("the program {}; this is its last profile", finished.exit));
    }
    if count > 1 {
        let program = text::printable(&profile.program);
        text::say(text::BOLD, format_args!("of {count} profiles, {program} had the highest peak"));
    }
    text::to_stderr(&outputs.write(&profile)?);
    args.say_what_was_written();
    Ok(finished.exit)
}

fn of_process(pid: i32, args: &Args, mut outputs: Outputs) -> Result<Exit> {
    let options = preload::check_options(&args.launch.own_options().join(","))?;
    let interval = options.profile_interval();
    let is_alone = options == slimguard::Options::new().with_profile_interval(interval);
    ensure!(is_alone, "with --pid, the only option is profile_interval");
    let file = args.output.as_deref().map(Output::open).transpose()?;
    let sampled = attach::profile::sample(pid, args.children, args.duration, interval as u64)?;
    file.map(|file| file.write(sampled.profile.text())).transpose()?;
    (outputs.usual_view, outputs.symbols) = (View::Live, Symbols::new(sampled.search.clone()));
    io::stdout().write_all(outputs.write(&sampled.profile)?.as_bytes())?;
    args.say_what_was_written();
    Ok(Exit::SUCCESS)
}

impl Args {
    fn say_what_was_written(&self) {
        for file in self.output.iter().chain(self.outputs.files()) {
            text::say(text::BOLD, format_args!("wrote {}", file.display()));
        }
    }
}

/// The profile at `path`, if that is `output` with a pid added.
fn read(path: &Path, output: &str) -> Option<Profile> {
    let suffix = path.to_str()?.strip_prefix(output)?.strip_prefix('.')?;
    if !suffix.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') || !path.is_file() {
        return None;
    }
    Profile::read(BufReader::new(File::open(path).ok()?)).ok()
}
