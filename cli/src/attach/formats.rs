//! A census as a table, as JSON, and in Prometheus's text format.

use serde_json::{Map, Value, json};
use slimguard::beacon::FAULT_KINDS;

use super::census::{Census, Heap};
use crate::text::{self, printable};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Prometheus,
}

/// Each figure of a heap: its key, whether it only ever grows, and what it means.
const FIGURES: [(&str, bool, &str); 5] = [
    ("live_blocks", false, "Blocks that are allocated and not yet freed."),
    ("live_bytes", false, "Bytes that were asked for the live blocks."),
    ("resident_bytes", false, "Bytes of the heap's pages that are in memory."),
    ("mapped_bytes", false, "Bytes of the heap's address space, with guard pages and unused room."),
    ("guards_skipped", true, "Guard pages that were left out for lack of mappings."),
];

fn figures(heap: &Heap) -> [u64; FIGURES.len()] {
    [heap.live_blocks, heap.live_bytes, heap.resident_bytes, heap.mapped_bytes, heap.guards_skipped]
}

fn faults(heap: &Heap) -> impl Iterator<Item = (String, u64)> {
    FAULT_KINDS.map(|kind| kind.name().replace(' ', "_")).into_iter().zip(heap.faults)
}

impl Format {
    pub fn write(self, processes: &[Census]) -> String {
        match self {
            Self::Table => table(processes),
            Self::Json => format!(
                "{}\n",
                json!({ "version": 1, "processes": processes.iter().map(json).collect::<Value>() })
            ),
            Self::Prometheus => prometheus(processes),
        }
    }
}

fn table(processes: &[Census]) -> String {
    let row = |[blocks, live, resident, mapped, skipped]: [u64; 5], name: &str| {
        format!("{blocks:>12} {live:>14} {resident:>14} {mapped:>14} {skipped:>14}  {name}\n")
    };
    let (mut table, mut total) = (String::new(), [0u64; 5]);
    for process in processes {
        let (pid, share, all) =
            (process.pid, 100.0 * process.served_share(), text::bytes(process.anonymous_bytes));
        table += &format!(
            "# pid {pid}: slimguard serves {share:.0}% of its {all} of anonymous memory\n"
        );
        table += "      blocks     live bytes       resident         mapped guards skipped  heap\n";
        for (name, heap) in &process.heaps {
            let found = Vec::from_iter(
                faults(heap)
                    .filter(|it| it.1 != 0)
                    .map(|(kind, count)| format!("{count} {}", kind.replace('_', " "))),
            );
            let found = if found.is_empty() {
                "no faults".into()
            } else {
                format!("faults: {}", found.join(", "))
            };
            table += &row(figures(heap), &format!("\"{}\", {found}", printable(name)));
            total
                .iter_mut()
                .zip(figures(heap))
                .for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
    }
    if processes.len() > 1 {
        table += &row(
            total,
            &format!("total of {} processes, with shared pages counted for each", processes.len()),
        );
    }
    table
}

fn json(process: &Census) -> Value {
    let heap = |(name, heap): (&String, &Heap)| {
        let mut object = json!({ "name": name, "faults": Map::from_iter(faults(heap).map(|(kind, count)| (kind, count.into()))) });
        FIGURES
            .iter()
            .zip(figures(heap))
            .for_each(|((key, ..), figure)| object[key] = figure.into());
        object
    };
    json!({
        "pid": process.pid, "anonymous_bytes": process.anonymous_bytes, "served_ratio": process.served_share(),
        "heaps": process.heaps.iter().map(heap).collect::<Value>(),
    })
}

fn prometheus(processes: &[Census]) -> String {
    let label = |name: &str| name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let heaps = || {
        processes.iter().flat_map(|it| {
            it.heaps.iter().map(move |(name, heap)| {
                (format!("pid=\"{}\",heap=\"{}\"", it.pid, label(name)), heap)
            })
        })
    };
    let mut text = String::new();
    let mut family = |name: &str, is_counter: bool, help: &str, samples: Vec<(String, String)>| {
        let (name, kind) = if is_counter {
            (format!("slimguard_{name}_total"), "counter")
        } else {
            (format!("slimguard_{name}"), "gauge")
        };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("{name}{{{labels}}} {value}\n")));
    };
    for (at, (key, is_counter, help)) in FIGURES.into_iter().enumerate() {
        family(
            &format!("heap_{key}"),
            is_counter,
            help,
            heaps().map(|(labels, heap)| (labels, figures(heap)[at].to_string())).collect(),
        );
    }
    let by_kind = heaps().flat_map(|(labels, heap)| {
        faults(heap)
            .map(move |(kind, count)| (format!("{labels},kind=\"{kind}\""), count.to_string()))
    });
    family("heap_faults", true, "Misuses of the heap that were detected.", by_kind.collect());
    let each = |value: fn(&Census) -> String| {
        processes.iter().map(|it| (format!("pid=\"{}\"", it.pid), value(it))).collect()
    };
    family(
        "process_anonymous_bytes",
        false,
        "Bytes of the process's anonymous memory that are resident.",
        each(|it| it.anonymous_bytes.to_string()),
    );
    family(
        "process_served_ratio",
        false,
        "The share of that memory which is in slimguard's heaps.",
        each(|it| it.served_share().to_string()),
    );
    text
}
