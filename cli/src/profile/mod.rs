//! Heap profiles: recording them, reading them, and showing them as a table, a flame graph or
//! pprof's format.

mod flamegraph;
mod merge;
mod pprof;
pub mod reader;
pub mod record;
pub mod replay;
mod sorted;
mod stacks;
mod table;
pub mod tally;
mod writer;

use std::path::PathBuf;

use anyhow::Result;

use crate::output::Output;
use crate::sites::Wrappers;
use crate::symbols::Symbols;
use crate::text;
use reader::Profile;
use stacks::Stacks;

const TOP: usize = 20;

/// Which of a stack's three amounts is wanted.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// What was live when the profile was written
    Live,
    /// What was live when the heap was largest
    Peak,
    /// All that was allocated, freed or not
    Allocated,
}

/// The flags that `profile` and `show` share.
#[derive(clap::Args)]
#[group(id = "outputs")]
pub struct Args {
    /// The measure of memory [default: peak, or live for a running process]
    #[arg(long)]
    view: Option<View>,
    /// List this many call sites, or all for 0 [default: 20]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Put call sites outside this function, such as xmalloc or 'pool_*'; may be repeated
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    wrapper: Vec<String>,
    /// Write an interactive flame graph, as SVG
    #[arg(long, value_name = "FILE")]
    flamegraph: Option<PathBuf>,
    /// Write gzipped profile.proto, for `go tool pprof`
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
}

/// What to make of a profile, with the files open.
pub struct Outputs<'a> {
    args: &'a Args,
    flamegraph: Option<Output>,
    pprof: Option<Output>,
    /// The view, unless the user gives one.
    pub usual_view: View,
    /// Show what grew since this profile.
    pub base: Option<Profile>,
    /// Keep only stacks that have this text.
    pub caller: Option<&'a str>,
    /// Under each site, print the stack that has the most.
    pub with_stacks: bool,
    pub symbols: Symbols,
}

impl Args {
    pub fn any_given(&self) -> bool {
        self.view.is_some()
            || self.top.is_some()
            || !self.wrapper.is_empty()
            || self.files().next().is_some()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.flamegraph.iter().chain(&self.pprof)
    }

    pub fn open(&self) -> Result<Outputs<'_>> {
        Ok(Outputs {
            args: self,
            flamegraph: self.flamegraph.as_deref().map(Output::open).transpose()?,
            pprof: self.pprof.as_deref().map(Output::open).transpose()?,
            usual_view: View::Peak,
            base: None,
            caller: None,
            with_stacks: false,
            symbols: Symbols::default(),
        })
    }
}

impl Outputs<'_> {
    /// Writes the files, and returns the table.
    pub fn write(self, profile: &Profile) -> Result<String> {
        let base = self.base.as_ref();
        // A slow leak may never reach the peak of a process's start-up.
        let is_same_process =
            base.is_some_and(|base| (base.pid, base.started) == (profile.pid, profile.started));
        let view =
            self.args.view.unwrap_or(if is_same_process { View::Live } else { self.usual_view });
        let mut stacks = Stacks::new(profile, base, self.caller, self.symbols);
        stacks.wrappers = Wrappers::new(&self.args.wrapper);
        let title = title(profile, view, base.is_some());
        if let Some(file) = self.pprof {
            file.write(pprof::encode(&stacks, view, profile, &title)?)?;
        }
        if let Some(file) = self.flamegraph {
            file.write(flamegraph::draw(&stacks, view, &title)?)?;
        }
        if let lost @ 1.. = profile.lost.max(base.map_or(0, |base| base.lost)) {
            let events = text::count(lost, "event");
            text::warn(format_args!("{events} went unrecorded, so the figures may be off"));
        }
        if profile.stacks.is_empty() && profile.interval > 1 {
            text::warn("no block was sampled; the option profile_interval=1 records every one");
        }
        let top = self.args.top.unwrap_or(TOP);
        Ok(format!("# {title}\n{}", table::write(&stacks, view, top, self.with_stacks)))
    }
}

fn title(profile: &Profile, view: View, is_growth: bool) -> String {
    let measure = match view {
        View::Live => "live memory",
        View::Peak => "memory at the peak",
        View::Allocated => "memory allocated in all",
    };
    let growth = if is_growth { "growth of " } else { "" };
    let method = match profile.interval {
        0 | 1 => "every block counted".into(),
        mean => format!("estimated from a sample every {mean} bytes"),
    };
    match profile.others {
        0 => format!("pid {}: {growth}{measure}, {method}", profile.pid),
        others => format!("{} processes: {growth}{measure}, {method}", others.saturating_add(1)),
    }
}
