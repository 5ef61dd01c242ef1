//! `slimguard show`. Memory grows with the number of distinct stacks and, in a view of a trace's
//! memory, of live blocks, but never with that of events.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::input::{Input, Trace, open};
use super::modules::Modules;
use super::reader::{Event, FUNCTIONS, Reader, Record};
use crate::os::Exit;
use crate::profile::{self, reader::Profile, replay::Replay};
use crate::symbols::{Place, Search, Symbols};
use crate::text::{self, printable};

const SORTING: &str = "cannot sort the events in a temporary file";

type Range = RangeInclusive<u64>;

#[derive(clap::Args)]
#[command(
    after_help = "A RANGE is one value, or LOW..HIGH with both ends included and either left out.

Examples:
  slimguard show app.trace
  slimguard show --summary --size 4K.. app.trace
  slimguard show --function malloc,realloc --caller parser.c --time 1s..1.5s app.trace
  slimguard show --address 0x7f3a10402010 --stacks app.trace
  slimguard show --view peak --flamegraph heap.svg app.trace
  slimguard show --pprof heap.pb.gz app.profile
  slimguard show --view live postgres.*.profile
  slimguard show --base monday.profile tuesday.profile"
)]
pub struct Args {
    /// The trace or profile, or - for standard input; several are added up
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Sum the events by call site, largest first
    #[arg(long, conflicts_with_all = ["outputs", "base"])]
    summary: bool,
    #[command(flatten)]
    outputs: profile::Args,
    /// Show what grew since this profile or trace; if that is of the same process, the default view is live
    #[arg(long, value_name = "OLD")]
    base: Option<PathBuf>,
    /// Print each event's whole stack, or each call site's largest
    #[arg(long, conflicts_with = "summary")]
    stacks: bool,
    /// Only events in the heap with this name; may be repeated
    #[arg(long, value_name = "NAME")]
    heap: Vec<String>,
    /// Only events of these threads
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    thread: Vec<u32>,
    /// Only events at these times since the start, such as 20ms..1.5s
    #[arg(long, value_name = "RANGE", value_parser = |text: &str| range(text, nanoseconds))]
    time: Option<Range>,
    /// Only events whose block touches these addresses
    #[arg(long, value_name = "RANGE", value_parser = |text: &str| range(text, text::number))]
    address: Option<Range>,
    /// Only events of these sizes, such as 4K..
    #[arg(long, value_name = "RANGE", value_parser = |text: &str| range(text, text::number))]
    size: Option<Range>,
    /// Only calls of these functions
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = function_names())]
    function: Vec<String>,
    /// Only events with this text in a function, file:line or module of their stack
    #[arg(long, value_name = "TEXT")]
    caller: Option<String>,
    #[command(flatten)]
    search: Search,
}

/// C and Rust each have a `realloc`.
fn function_names() -> Vec<&'static str> {
    Vec::from_iter(BTreeSet::from(FUNCTIONS))
}

fn nanoseconds(text: &str) -> Result<u64, String> {
    Ok(text::duration(text)?.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn range(text: &str, parse: fn(&str) -> Result<u64, String>) -> Result<Range, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let end =
        |end: &str, open| if end.is_empty() && !text.is_empty() { Ok(open) } else { parse(end) };
    let range = end(low, 0)?..=end(high, u64::MAX)?;
    if range.is_empty() { Err("the range ends before it starts".into()) } else { Ok(range) }
}

impl Args {
    fn filters_events(&self) -> bool {
        !(self.heap.is_empty() && self.thread.is_empty() && self.function.is_empty())
            || [&self.time, &self.address, &self.size].iter().any(|range| range.is_some())
    }

    fn admits(&self, event: &Event, heap: &str) -> bool {
        let last = event.address.saturating_add(event.size.saturating_sub(1));
        let touches = |range: &Range| {
            (event.address <= *range.end() && last >= *range.start())
                || (event.old_address != 0 && range.contains(&event.old_address))
        };
        (self.heap.is_empty() || self.heap.iter().any(|name| name == heap))
            && (self.thread.is_empty() || self.thread.contains(&event.thread))
            && (self.function.is_empty() || self.function.iter().any(|f| f == event.function))
            && self.time.as_ref().is_none_or(|range| range.contains(&event.time))
            && self.size.as_ref().is_none_or(|range| range.contains(&event.size))
            && self.address.as_ref().is_none_or(touches)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Totals {
    allocated: u128,
    allocations: u64,
    freed: u128,
    frees: u64,
}

/// A stack, reduced to what its events need.
struct Stack {
    /// An index into `Listing::sites`.
    site: usize,
    wanted: bool,
    text: String,
}

struct Listing<'a> {
    args: &'a Args,
    symbols: Symbols,
    modules: Modules,
    heaps: HashMap<u32, String>,
    stacks: HashMap<u32, Stack>,
    /// The first is for events without a stack.
    sites: Vec<(String, Totals)>,
    site_index: HashMap<String, usize>,
}

impl Listing<'_> {
    fn add_stack(&mut self, id: u32, addresses: &[u64]) {
        let places = self.symbols.resolve_stack(&self.modules.frames(addresses));
        let site =
            *self.site_index.entry(Place::site(&places).to_string()).or_insert_with_key(|name| {
                self.sites.push((name.clone(), Totals::default()));
                self.sites.len() - 1
            });
        let mut names = places.iter().flat_map(Place::names);
        let wanted = self.args.caller.as_ref().is_none_or(|text| names.any(|n| n.contains(text)));
        let shown = places.iter().filter(|_| self.args.stacks && wanted).enumerate();
        let text = shown.map(|(i, place)| format!("      #{i} {place}\n")).collect();
        self.stacks.insert(id, Stack { site, wanted, text });
    }

    fn add_event(&mut self, event: &Event, out: &mut impl Write) -> io::Result<()> {
        let heap = self.heaps.get(&event.heap).map_or("?", String::as_str);
        let stack = self.stacks.get(&event.stack);
        if !stack.map_or(self.args.caller.is_none(), |s| s.wanted) || !self.args.admits(event, heap)
        {
            return Ok(());
        }
        let (site, totals) = &mut self.sites[stack.map_or(0, |stack| stack.site)];
        let Event { time, thread, function, address, old_address, size, alignment, .. } = *event;
        if self.args.summary {
            if event.frees() {
                totals.frees += 1;
                totals.freed += u128::from(size);
            } else if address != 0 {
                totals.allocations += 1;
                totals.allocated += u128::from(size);
            }
            return Ok(());
        }
        let (seconds, nanos, heap) = (time / 1_000_000_000, time % 1_000_000_000, printable(heap));
        write!(out, "{seconds:>4}.{nanos:09} {thread:>7} {heap:<10} {function:<8} ")?;
        write!(out, "{address:#014x} {size:>10} {site}")?;
        if old_address != 0 {
            write!(out, " (was {old_address:#x})")?;
        }
        if alignment > 1 {
            write!(out, " (aligned to {alignment})")?;
        }
        write!(out, "\n{}", stack.map_or("", |stack| &stack.text))
    }

    fn summarize(mut self, out: &mut impl Write) -> io::Result<()> {
        self.sites.retain(|site| site.1 != Totals::default());
        self.sites.sort_by_key(|site| std::cmp::Reverse(site.1));
        writeln!(out, "bytes allocated  allocations     bytes freed        frees  call site")?;
        for (site, Totals { allocated, allocations, freed, frees }) in self.sites {
            writeln!(out, "{allocated:>15} {allocations:>12} {freed:>15} {frees:>12}  {site}")?;
        }
        Ok(())
    }
}

pub fn run(args: &Args) -> Result<Exit> {
    ensure!(args.files.len() == 1 || !args.summary, "--summary takes one trace");
    match open(&args.files[0])? {
        Input::Trace(trace)
            if args.files.len() == 1 && !args.outputs.any_given() && args.base.is_none() =>
        {
            list(args, trace)?;
        }
        input => {
            for path in args.outputs.files().filter_map(|path| path.canonicalize().ok()) {
                let mut inputs = args.base.iter().chain(&args.files);
                let is_input = inputs.any(|input| input.canonicalize().is_ok_and(|i| i == path));
                ensure!(!is_input, "{} is both read and written", path.display());
            }
            let mut outputs = args.outputs.open()?;
            outputs.symbols = Symbols::elsewhere(args.search.clone());
            (outputs.caller, outputs.with_stacks) = (args.caller.as_deref(), args.stacks);
            if let Some(path) = &args.base {
                outputs.base = Some(to_profile(args, open(path)?)?);
            }
            let inputs =
                [Ok(input)].into_iter().chain(args.files[1..].iter().map(|path| open(path)));
            let mut failure = Ok(());
            let profiles = inputs.map(|input| to_profile(args, input?));
            let sum = Profile::merge(
                profiles.map_while(|it| it.map_err(|error| failure = Err(error)).ok()),
            );
            io::stdout().write_all(failure.and_then(|()| outputs.write(&sum))?.as_bytes())?;
        }
    }
    Ok(Exit::SUCCESS)
}

/// The filters choose a trace's allocations. Every free counts, up to the end of `--time`.
fn to_profile(args: &Args, input: Input) -> Result<Profile> {
    let trace = match input {
        Input::Trace(trace) => trace,
        Input::Profile(profile) => {
            ensure!(
                !args.filters_events(),
                "a profile has no events, so of the filters it takes only --caller"
            );
            return Ok(profile);
        }
    };
    let mut replay = Replay::new(trace.reader.pid, trace.reader.start_time);
    let (mut heaps, mut modules) = (HashMap::new(), Modules::default());
    let ending = trace.for_each(|record| {
        match record {
            Record::Event(event) if args.time.as_ref().is_none_or(|t| event.time <= *t.end()) => {
                let heap = heaps.get(&event.heap).map_or("?", String::as_str);
                replay.add_event(&event, args.admits(&event, heap))?;
            }
            Record::Stack { id, frames } => replay.add_stack(id, modules.frames(&frames)),
            Record::Module(module) => modules.add(module),
            Record::Heap { id, name } => drop(heaps.insert(id, name)),
            _ => {}
        }
        Ok(())
    });
    ending.context(SORTING)?.report()?;
    replay.finish().context(SORTING)
}

fn list(args: &Args, trace: Trace) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let unknown = Place::default().to_string();
    let mut listing = Listing {
        args,
        symbols: Symbols::new(args.search.clone()),
        modules: Modules::default(),
        heaps: HashMap::new(),
        stacks: HashMap::new(),
        sites: vec![(unknown.clone(), Totals::default())],
        site_index: HashMap::from([(unknown, 0)]),
    };
    let Reader { pid, start_time, .. } = trace.reader;
    writeln!(out, "# pid {pid}, started at Unix time {}", start_time / 1_000_000_000)?;
    if !args.summary {
        writeln!(
            out,
            "#      seconds  thread heap       function address              size call site"
        )?;
    }
    let ending = trace.for_each(|record| {
        match record {
            Record::Event(event) => listing.add_event(&event, &mut out)?,
            Record::Stack { id, frames } => listing.add_stack(id, &frames),
            Record::Module(module) => listing.modules.add(module),
            Record::Heap { id, name } => drop(listing.heaps.insert(id, name)),
            _ => {}
        }
        Ok(())
    })?;
    if args.summary {
        listing.summarize(&mut out)?;
    }
    out.flush()?;
    ending.report()
}
