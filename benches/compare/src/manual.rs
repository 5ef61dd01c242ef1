//! The generated parts of `README.md` and `docs/performance.md`.

use crate::allocator::{Allocator, Source};
use crate::grid::Grid;
use crate::setup::{Setup, in_repository};
use crate::summary;
use anyhow::{Context, Result};
use std::process::Command;
use std::{fs, thread};

const PAGE: &str = "docs/performance.md";
const README: &str = "README.md";

fn splice(page: &str, name: &str, text: &str) -> Option<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let (before, rest) = page.split_once(&begin)?;
    let (_, after) = rest.split_once(&end)?;
    Some(format!("{before}{begin}\n\n{}\n\n{end}{after}", text.trim_end()))
}

/// Puts `text` between the two markers for `name` in `file`.
fn replace(file: &str, name: &str, text: &str) -> Result<()> {
    let path = in_repository(file);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {file}"))?;
    let page =
        splice(&page, name, text).with_context(|| format!("{file} lacks markers for {name}"))?;
    fs::write(path, page).with_context(|| format!("cannot write {file}"))
}

/// Publishes a full run.
pub fn write(setup: &Setup, grids: &[Grid], rounds: u32) -> Result<()> {
    replace(PAGE, "results", &summary::page(grids))?;
    replace(PAGE, "machine", &machine(rounds))?;
    let burst =
        grids.iter().find(|grid| grid.section.name == "burst").context("no burst was run")?;
    replace(PAGE, "burst", &summary::by_allocator(burst))?;
    replace(PAGE, "peers", &peers(setup, &burst.allocators))?;
    replace(README, "costs", &summary::readme(grids))
}

fn answer(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output();
    output.map_or("unknown".into(), |output| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn machine(rounds: u32) -> String {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let (processors, huge) =
        (read("/proc/cpuinfo"), read("/sys/kernel/mm/transparent_hugepage/enabled"));
    let model = processors.lines().find(|line| line.starts_with("model name"));
    format!(
        "Measured in {rounds} rounds on {} CPUs ({}, {}), with Linux {}, transparent huge pages set \
         to `{}`, {} and {}.",
        thread::available_parallelism().map_or(1, usize::from),
        model.and_then(|line| line.split_once(": ")).map_or("unknown model", |(_, name)| name),
        std::env::consts::ARCH,
        answer("uname", "-r").split('-').next().unwrap_or_default(),
        huge.split(['[', ']']).nth(1).unwrap_or("never"),
        answer("getconf", "GNU_LIBC_VERSION"),
        answer("rustc", "--version"),
    )
}

fn peers(setup: &Setup, allocators: &[Allocator]) -> String {
    let mut text = String::new();
    for allocator in allocators {
        if let Source::Peer(name) = allocator.source {
            let version = fs::read_to_string(setup.cache.join(format!("{name}.version")));
            text += &format!("- `{name}`: {}\n", version.as_deref().unwrap_or("not built").trim());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_have_a_place_for_everything() {
        for (file, name) in [
            (PAGE, "results"),
            (PAGE, "burst"),
            (PAGE, "machine"),
            (PAGE, "peers"),
            (README, "costs"),
        ] {
            let page = fs::read_to_string(in_repository(file)).unwrap();
            let once = splice(&page, name, "first").expect(name);
            assert_eq!(splice(&once, name, "second"), splice(&page, name, "second"));
        }
    }
}
