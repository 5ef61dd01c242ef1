//! Entries that hide today's findings.
//!
//! They name functions alone, and leave out the frames of the run-times, whose inlining changes from build to build.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::output::Output;
use crate::symbols::Place;
use crate::text;

/// A site may be a function such as `xmalloc`, and an entry for it alone would hide every later finding too.
const CALLERS: usize = 3;

/// The entry for a finding of this kind. The last `outside` places of its stack are those from its site outwards.
pub fn entry(kind: &str, stack: &[Place], outside: usize) -> String {
    let wrappers =
        stack[..stack.len() - outside].iter().filter(|place| !place.in_runtime()).count();
    let step = |place: &Place| match (place.lasting_name(), &place.module) {
        (Some(name), _) => format!("fun:{name}"),
        (None, Some(path)) => {
            format!("obj:*/{}", unversioned(path.rsplit('/').next().unwrap_or(path)))
        }
        (None, None) => "obj:*".into(),
    };
    let steps = Place::own(stack).into_iter().take(wrappers + 1 + CALLERS).map(step);
    let steps = Vec::from_iter(steps.map(|line| {
        line.replace(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER, "*")
    }));
    let site = steps.get(wrappers).or(steps.last()).map_or("an unknown place", |step| &step[4..]);
    let lines = [format!("{kind} in {site}"), format!("slimguard:{}", kind.replace(' ', "-"))];
    format!(
        "{{\n{}}}\n",
        lines.iter().chain(&steps).map(|line| format!("   {line}\n")).collect::<String>()
    )
}

/// `libz.so*` for `libz.so.1.3`.
fn unversioned(file: &str) -> String {
    file.split_once(".so.").map_or(file.into(), |(name, _)| format!("{name}.so*"))
}

/// Writes each entry once, in an order that suits version control. If the file is one of the `inputs`, whose
/// findings were hidden and so have no entries, these are added to it.
pub fn save(file: Output, entries: &[String], inputs: &[PathBuf]) -> Result<()> {
    let entries = BTreeSet::from_iter(entries.iter().map(String::as_str));
    let old = inputs.iter().find(|path| file.is_at(path));
    let old = old
        .map(|path| super::read(path).with_context(|| format!("cannot read {}", path.display())));
    let mut text = old.transpose()?.unwrap_or_default();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.extend(entries.iter().copied());
    file.write(text)?;
    text::say(
        text::BOLD,
        format_args!("wrote {}", text::count(entries.len() as u64, "new suppression")),
    );
    Ok(())
}
