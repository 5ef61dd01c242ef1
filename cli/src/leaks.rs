//! `slimguard leaks`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::os::Exit;
use crate::output::Output;
use crate::report::{Amount, LeakReport};
use crate::run::Launch;
use crate::symbols::{Place, Symbols};
use crate::text::{self, BAD, BOLD, SOURCE};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slimguard leaks -- ./app
  slimguard leaks --suppress 'libfontconfig' --suppress 'cache_*_init' -- ./app
  slimguard leaks --json --output leaks.json --suppressions known.txt -- make check

The exit status is the program's if it failed, 1 if blocks were lost, 2 if no check finished, and
otherwise 0. A process that ends by a signal or _exit() is not checked.")]
pub struct Args {
    /// Write the report as JSON, to standard output unless --output is given
    #[arg(long)]
    json: bool,
    /// Write the report to a file, apart from the program's output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Ignore leaks with this text in a function, file or module of their stack; * and ? are wild
    #[arg(long, value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    suppress: Vec<String>,
    /// Read such patterns from a file, one to a line; # starts a comment line
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    #[command(flatten)]
    launch: Launch,
}

struct Leak {
    amount: Amount,
    site: Place,
    /// The stack that lost the most at this site.
    stack: Vec<Place>,
}

#[derive(Default)]
struct Findings {
    leaks: Vec<Leak>,
    lost: Amount,
    suppressed: Amount,
    reachable: Amount,
    processes: u64,
}

pub fn run(args: &Args) -> Result<Exit> {
    let patterns = patterns(args)?;
    let output = args.output.as_deref().map(Output::open).transpose()?;
    let finished = args.launch.start(&["leaks=on".into()], true)?;
    let checked = finished.leaks.iter().any(|report| report.pid == finished.pid);
    let whole = finished.leaks.iter().all(|report| report.complete);
    let findings = Findings::new(&finished.leaks, &patterns);
    // With no check behind it, the text would read as a pass. The JSON says that it is incomplete.
    if args.json || !finished.leaks.is_empty() {
        let report = if args.json {
            format!("{:#}\n", findings.json(checked && whole))
        } else {
            findings.text()
        };
        match output {
            Some(file) => file.write(anstream::adapter::strip_str(&report).to_string())?,
            None if args.json => io::stdout().write_all(report.as_bytes())?,
            None => text::to_stderr(&report),
        }
    }
    if !whole {
        text::warn("a leak report was cut short, so there may be more leaks");
    }
    if !checked {
        text::warn(format_args!(
            "the program {} without a leak report: the check runs in exit(), which a signal or \
             _exit() skips",
            finished.exit
        ));
    }
    if finished.exit != Exit::SUCCESS {
        return Ok(finished.exit);
    }
    if findings.lost.blocks == 0 && (finished.leaks.is_empty() || !whole) {
        bail!("the leak check did not finish");
    }
    Ok(Exit::Code((findings.lost.blocks != 0).into()))
}

fn patterns(args: &Args) -> Result<Vec<WildMatch>> {
    let mut patterns = args.suppress.clone();
    for path in &args.suppressions {
        let text = fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            // LeakSanitizer's files have this prefix.
            let pattern = line.strip_prefix("leak:").map_or(line, str::trim);
            ensure!(!pattern.is_empty(), "{} has an empty pattern", path.display());
            patterns.push(pattern.to_owned());
        }
    }
    let compile = |pattern: &String| {
        let start = pattern.strip_prefix('^').map_or_else(|| format!("*{pattern}"), str::to_owned);
        WildMatch::new(&start.strip_suffix('$').map_or_else(|| format!("{start}*"), str::to_owned))
    };
    Ok(patterns.iter().map(compile).collect())
}

impl Findings {
    fn new(reports: &[LeakReport], patterns: &[WildMatch]) -> Self {
        // A Rust program that has its own slimguard reports twice.
        let pids: BTreeSet<_> = reports.iter().map(|report| report.pid).collect();
        let mut findings = Self { processes: pids.len() as u64, ..Self::default() };
        for report in reports {
            findings.lost.add(report.lost);
            findings.reachable.add(report.reachable);
        }
        let mut groups: Vec<_> = reports.iter().flat_map(|report| &report.groups).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.0));
        let (mut symbols, mut sites) = (Symbols::default(), BTreeMap::new());
        for (amount, frames) in groups {
            let stack = symbols.resolve_stack(frames);
            if stack.iter().flat_map(Place::names).any(|n| patterns.iter().any(|p| p.matches(&n))) {
                findings.suppressed.add(*amount);
                continue;
            }
            let site = Place::site(&stack);
            let leak = Leak { amount: Amount::default(), site: site.clone(), stack };
            sites.entry(site).or_insert(leak).amount.add(*amount);
        }
        findings.lost.bytes = findings.lost.bytes.saturating_sub(findings.suppressed.bytes);
        findings.lost.blocks = findings.lost.blocks.saturating_sub(findings.suppressed.blocks);
        findings.leaks = sites.into_values().collect();
        findings.leaks.sort_by_key(|leak| std::cmp::Reverse(leak.amount));
        findings
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for Leak { amount, site, stack } in &self.leaks {
            text +=
                &format!("{BAD}slimguard: lost {amount}{BAD:#} from {SOURCE}{site}{SOURCE:#}\n");
            for (i, place) in stack.iter().enumerate() {
                text += &format!("      #{i} {place}\n");
            }
        }
        let Self { lost, suppressed, reachable, processes, .. } = self;
        text + &format!(
            "{BOLD}slimguard: {lost} lost{BOLD:#}, {suppressed} suppressed, {reachable} still \
             reachable (processes checked: {processes})\n"
        )
    }

    fn json(&self, complete: bool) -> Value {
        let amount = |a: Amount| json!({ "bytes": a.bytes, "blocks": a.blocks });
        let place = |p: &Place| {
            let offset = (p.offset != 0).then(|| format!("{:#x}", p.offset));
            json!({
                "function": p.function, "file": p.file, "line": p.line,
                "module": p.module, "offset": offset,
            })
        };
        let leak = |leak: &Leak| {
            json!({
                "bytes": leak.amount.bytes, "blocks": leak.amount.blocks,
                "site": place(&leak.site), "stack": leak.stack.iter().map(place).collect::<Value>(),
            })
        };
        json!({
            "complete": complete, "processes": self.processes, "lost": amount(self.lost),
            "suppressed": amount(self.suppressed), "reachable": amount(self.reachable),
            "leaks": self.leaks.iter().map(leak).collect::<Value>(),
        })
    }
}
