//! The findings as SARIF 2.1.0, which code-scanning services read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::Findings;
use super::faults::Fault;
use super::leaks::Leak;
use crate::symbols::Place;
use crate::text;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT_ID: &str = "%SRCROOT%";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn document(findings: &Findings) -> Value {
    let root = Root::find();
    let faults = findings.faults.found.iter().map(|fault| root.fault(fault));
    let leaks = findings.leaks.iter().flat_map(|leaks| &leaks.found).map(|leak| root.leak(leak));
    let results: Vec<_> = faults.chain(leaks).collect();
    let ids: BTreeSet<_> = results.iter().filter_map(|result| result["ruleId"].as_str()).collect();
    let rule = |id: &str| {
        let name = format!("Heap memory: {}", id.replace('-', " "));
        json!({ "id": id, "shortDescription": message(&name) })
    };
    let driver = json!({
        "name": "slimguard", "version": env!("CARGO_PKG_VERSION"),
        "rules": ids.into_iter().map(rule).collect::<Value>(),
    });
    let is_whole = findings.is_complete && !findings.faults.withheld;
    json!({
        "$schema": SCHEMA, "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "invocations": [{ "executionSuccessful": is_whole }],
            "originalUriBaseIds": { ROOT_ID: { "uri": uri(&root.0.join("")) } },
            "results": results,
        }],
    })
}

/// In a message, braces would be placeholders and square brackets could make a link.
fn message(text: &str) -> Value {
    let text = text.replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text })
}

fn uri(path: &Path) -> String {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

/// What paths are relative to, since a service knows files by their place in the repository.
struct Root(PathBuf);

impl Root {
    fn find() -> Self {
        let here = env::current_dir().unwrap_or_else(|_| "/".into());
        Self(here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).into())
    }

    fn location(&self, place: &Place) -> Value {
        let mut location = json!({});
        if let Some(path) = place.file.as_ref().or(place.module.as_ref()) {
            let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let artifact = match path.strip_prefix(&self.0) {
                Ok(inside) => json!({ "uri": uri(inside), "uriBaseId": ROOT_ID }),
                Err(_) => json!({ "uri": uri(&path) }),
            };
            location["physicalLocation"]["artifactLocation"] = artifact;
        }
        if let (Some(_), Some(line @ 1..)) = (&place.file, place.line) {
            location["physicalLocation"]["region"] = json!({ "startLine": line });
        }
        if let Some(name) = &place.function {
            location["logicalLocations"] =
                json!([{ "fullyQualifiedName": name, "kind": "function" }]);
        }
        location["message"] = message(&place.to_string());
        location
    }

    fn result(&self, id: &str, text: &str, site: &Place, stacks: &[(String, &[Place])]) -> Value {
        let frame = |place: &Place| json!({ "location": self.location(place) });
        let mut listed = Vec::new();
        for (title, places) in stacks.iter().filter(|(_, places)| !places.is_empty()) {
            let frames: Value = places.iter().map(frame).collect();
            let stack = json!({ "message": message(title), "frames": frames });
            // The schema forbids repeats, and calls on one line look the same here.
            if !listed.contains(&stack) {
                listed.push(stack);
            }
        }
        json!({
            "ruleId": id, "level": "error", "message": message(text),
            "locations": [self.location(site)], "stacks": listed,
        })
    }

    fn fault(&self, fault: &Fault) -> Value {
        let first = &fault.first;
        let mut text = format!("{}: {}.", first.kind, first.description);
        if let Some(size) = first.block.size {
            text += &format!(" The block has {}.", text::count(size, "byte"));
        }
        if let [program, ..] = &first.process.command[..] {
            text += &format!(" First seen in {}.", text::printable(program));
        }
        let titles =
            [format!("detected in {}", first.detected_in), "allocated".into(), "freed".into()];
        let stacks = titles.into_iter().zip(fault.stacks.iter().map(|s| &s[..]));
        let id = first.kind.replace(' ', "-");
        let mut result = self.result(&id, &text, &fault.site, &Vec::from_iter(stacks));
        result["occurrenceCount"] = fault.count.into();
        result
    }

    fn leak(&self, leak: &Leak) -> Value {
        let mut text = format!("Lost {} that this call allocated.", leak.direct.amount);
        if !leak.indirect.is_empty() {
            text += &format!(" Lost with that, indirectly: {}.", leak.indirect_amount());
        }
        let mut stacks = vec![("allocated".into(), &leak.direct.stack[..])];
        let held = leak.indirect.iter().map(|b| (format!("{} indirectly", b.amount), &b.stack[..]));
        stacks.extend(held);
        self.result("leak", &text, &leak.direct.site, &stacks)
    }
}
