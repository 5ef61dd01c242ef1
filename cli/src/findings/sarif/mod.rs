//! The findings as SARIF 2.1.0, with all that GitHub's code scanning asks for.

mod locations;
mod rules;

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::Findings;
use super::faults::Fault;
use super::leaks::Leak;
use crate::report::Amount;
use crate::sites::{self, Line, Wrappers};
use crate::symbols::Place;
use crate::text;
use locations::{ROOT_ID, Sources};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// The findings of one kind at one site, with the first of them.
struct Merged<'a> {
    rule: String,
    site: Place,
    first: First<'a>,
}

enum First<'a> {
    /// With the count of all.
    Fault(&'a Fault, u64),
    /// With all that was lost, directly and indirectly.
    Leak(&'a Leak, [Amount; 2]),
}

pub fn document(findings: &Findings, wrappers: &Wrappers) -> Value {
    let sources = Sources::new();
    let blame = |stack: &[Place]| sources.first_inside(&wrappers.outside(stack));
    let faults = findings.faults.found.iter().map(|fault| {
        let first = First::Fault(fault, fault.count);
        Merged { rule: fault.first.kind.replace(' ', "-"), site: blame(fault.blamed()), first }
    });
    let leaks = findings.leaks.iter().flat_map(|leaks| &leaks.found).map(|leak| {
        let first = First::Leak(leak, [leak.direct.amount, leak.indirect_amount()]);
        Merged { rule: "leak".into(), site: blame(&leak.direct.stack), first }
    });
    let mut merged = Vec::from_iter(faults.chain(leaks));
    sites::merge(&mut merged, |it| (it.rule.clone(), Line::of(&it.site)), Merged::absorb);

    let ids = Vec::from_iter(BTreeSet::from_iter(merged.iter().map(|it| &*it.rule)));
    let result = |(merged, fingerprint): (&Merged, String)| {
        let mut result = match merged.first {
            First::Fault(fault, count) => of_fault(fault, count, &sources, blame),
            First::Leak(leak, amounts) => of_leak(leak, amounts, &sources),
        };
        (result["ruleId"], result["level"]) = (json!(merged.rule), json!("error"));
        result["ruleIndex"] = json!(ids.iter().position(|id| *id == merged.rule));
        result["locations"] = json!([sources.primary(&merged.site)]);
        result["partialFingerprints"] = json!({ "primaryLocationLineHash": fingerprint });
        result
    };
    let results: Value = merged.iter().zip(fingerprints(&merged, &sources)).map(result).collect();
    let driver = json!({
        "name": "slimguard", "version": env!("CARGO_PKG_VERSION"),
        "rules": ids.into_iter().map(rules::describe).collect::<Value>(),
    });
    let warning = |text: &String| json!({ "level": "warning", "message": message(text) });
    let invocation = json!({
        "executionSuccessful": findings.is_complete && !findings.faults.withheld,
        "toolExecutionNotifications": findings.warnings_of_gaps().iter().map(warning).collect::<Value>(),
    });
    json!({
        "$schema": SCHEMA, "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [invocation],
            "originalUriBaseIds": { ROOT_ID: { "uri": sources.root_uri() } },
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}

impl Merged<'_> {
    fn absorb(&mut self, other: Self) {
        match (&mut self.first, other.first) {
            (First::Fault(_, count), First::Fault(_, more)) => *count += more,
            (First::Leak(_, amounts), First::Leak(_, more)) => {
                amounts.iter_mut().zip(more).for_each(|(sum, more)| sum.add(more))
            }
            _ => {}
        }
    }
}

/// A hash of each result's rule, function and line of source, which edits elsewhere leave as it is. Results that
/// share it are numbered in the order of their lines.
fn fingerprints(results: &[Merged], sources: &Sources) -> Vec<String> {
    let mut order = Vec::from_iter(0..results.len());
    order.sort_by_cached_key(|&at| Line::of(&results[at].site));
    let (mut counts, mut all) = (HashMap::<u32, u32>::new(), vec![String::new(); results.len()]);
    for at in order {
        let Merged { rule, site, .. } = &results[at];
        let line = sources.line(site).unwrap_or_default().replace(char::is_whitespace, "");
        let facts =
            [rule.clone(), sources.name(site), site.lasting_name().unwrap_or_default(), line];
        let hash = crc32fast::hash(facts.join("\n").as_bytes());
        all[at] = format!(
            "{hash:08x}:{}",
            counts.entry(hash).and_modify(|count| *count += 1).or_insert(1)
        );
    }
    all
}

/// In a message, braces would be placeholders and square brackets could make a link.
fn escape(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]")
}

fn message(text: &str) -> Value {
    json!({ "text": escape(text) })
}

fn stacks<'a>(titled: impl Iterator<Item = (String, &'a [Place])>, sources: &Sources) -> Value {
    let frame = |place: &Place| json!({ "location": sources.location(place, &place.to_string()) });
    let mut listed = Vec::new();
    for (title, places) in titled.filter(|(_, places)| !places.is_empty()) {
        let stack = json!({ "message": message(&title), "frames": places.iter().map(frame).collect::<Value>() });
        // The schema forbids repeats, and calls on one line look the same here.
        if !listed.contains(&stack) {
            listed.push(stack);
        }
    }
    listed.into()
}

/// One path through these places, in order.
fn code_flows(steps: impl Iterator<Item = Value>) -> Value {
    let steps: Vec<_> = steps.map(|location| json!({ "location": location })).collect();
    if steps.is_empty() { json!([]) } else { json!([{ "threadFlows": [{ "locations": steps }] }]) }
}

fn of_fault(
    fault: &Fault,
    count: u64,
    sources: &Sources,
    blame: impl Fn(&[Place]) -> Place,
) -> Value {
    let first = &fault.first;
    let mut text = format!("{}: {}.", first.kind, first.description);
    if let Some(size) = first.block.size {
        text += &format!(" The block has {}.", text::count(size, "byte"));
    }
    if let [program, ..] = &first.process.command[..] {
        text += &format!(" First seen in {}.", text::printable(program));
    }
    let titles = [format!("detected in {}", first.detected_in), "allocated".into(), "freed".into()];
    let step = |&at: &usize| {
        let stack = Some(&fault.stacks[at]).filter(|stack| !stack.is_empty())?;
        Some(sources.location(&blame(stack), &titles[at]))
    };
    let (mut text, mut related) = (escape(&text), Vec::new());
    for (id, mut location) in [1, 2].iter().filter_map(|id| Some((id, step(id)?))) {
        text += &format!(" It was [{} here]({id}).", titles[*id]);
        location["id"] = json!(id);
        related.push(location);
    }
    json!({
        "message": { "text": text }, "occurrenceCount": count,
        "relatedLocations": related, "codeFlows": code_flows([1, 2, 0].iter().filter_map(step)),
        "stacks": stacks(titles.iter().cloned().zip(fault.stacks.iter().map(|stack| &stack[..])), sources),
    })
}

fn of_leak(leak: &Leak, [direct, indirect]: [Amount; 2], sources: &Sources) -> Value {
    let mut text = format!("Lost {direct} that this call allocated.");
    if indirect.blocks != 0 {
        text += &format!(" Lost with that, indirectly: {indirect}.");
    }
    let stack = &leak.direct.stack[..];
    let held = leak.indirect.iter().map(|b| (format!("{} indirectly", b.amount), &b.stack[..]));
    let calls = Place::own(stack)
        .into_iter()
        .rev()
        .map(|place| sources.location(place, &place.to_string()));
    json!({
        "message": message(&text), "codeFlows": code_flows(calls),
        "stacks": stacks([("allocated".into(), stack)].into_iter().chain(held), sources),
    })
}
