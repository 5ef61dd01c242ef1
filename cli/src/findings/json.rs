//! The findings as JSON.

use serde_json::{Value, json};

use super::Findings;
use super::children::Unchecked;
use super::faults::Fault;
use super::leaks::{Blocks, Leak};
use crate::report::{Amount, Block, Process};
use crate::suppress::Suppression;
use crate::symbols::Place;

pub fn document(findings: &Findings) -> Value {
    let Findings { faults, leaks, suppressions, .. } = findings;
    let mut document = json!({});
    if let Some(leaks) = leaks {
        document = json!({
            "complete": findings.is_complete, "processes": leaks.processes,
            "lost": amount(leaks.lost), "suppressed": amount(leaks.suppressed),
            "reachable": amount(leaks.reachable),
            "leaks": leaks.found.iter().map(leak).collect::<Value>(),
        });
    }
    document["faults"] = faults.found.iter().map(fault).collect();
    document["faults_suppressed"] = faults.suppressed.into();
    document["faults_withheld"] = (faults.withheld || faults.has_more_repeats).into();
    if let Some((unguarded, unchecked)) = &findings.gaps {
        document["unguarded_blocks"] = unguarded.blocks().into();
        document["unchecked"] = unchecked.iter().map(child).collect();
    }
    document["unused_suppressions"] = suppressions.unused().map(suppression).collect();
    document
}

fn amount(amount: Amount) -> Value {
    json!({ "bytes": amount.bytes, "blocks": amount.blocks })
}

fn place(place: &Place) -> Value {
    let offset = (place.offset != 0).then(|| format!("{:#x}", place.offset));
    json!({
        "function": place.function, "file": place.file, "line": place.line,
        "module": place.module, "offset": offset,
    })
}

fn stack(places: &[Place]) -> Value {
    places.iter().map(place).collect()
}

fn command(process: &Process) -> Value {
    if process.command.is_empty() { Value::Null } else { json!(process.command) }
}

fn leak(leak: &Leak) -> Value {
    let blocks = |blocks: &Blocks, amount: Amount| {
        json!({
            "bytes": amount.bytes, "blocks": amount.blocks,
            "site": place(&blocks.site), "stack": stack(&blocks.stack),
        })
    };
    let mut value = blocks(&leak.direct, leak.amount());
    value["direct"] = amount(leak.direct.amount);
    value["indirect"] = amount(leak.indirect_amount());
    value["holds"] = leak.indirect.iter().map(|each| blocks(each, each.amount)).collect();
    value["pid"] = leak.process.pid.into();
    value["command"] = command(&leak.process);
    value
}

fn fault(fault: &Fault) -> Value {
    let (first, [detected, allocated, freed]) = (&fault.first, &fault.stacks);
    let Block { address, size, offset, heap } = &first.block;
    json!({
        "kind": first.kind, "description": first.description, "detected_in": first.detected_in,
        "count": fault.count, "pids": fault.pids,
        "pid": first.process.pid, "thread": first.thread, "command": command(&first.process),
        "time": first.time,
        "block": { "address": address, "size": size, "offset": offset, "heap": heap },
        "site": place(&fault.site), "stack": stack(detected),
        "allocated_at": stack(allocated), "freed_at": stack(freed),
    })
}

fn child(child: &Unchecked) -> Value {
    let reason = if child.lost_environment { "environment" } else { "not served" };
    json!({ "program": child.program, "reason": reason, "count": child.count })
}

fn suppression(suppression: &Suppression) -> Value {
    let origin = suppression.origin.as_ref();
    let (file, line) = origin.map(|(path, line)| (path.to_string_lossy(), line)).unzip();
    json!({ "file": file, "line": line, "text": suppression.text })
}
