//! The generated parts of `docs/performance.md`.

use crate::allocator::Source;
use crate::grid::Grid;
use crate::setup::{Setup, in_repository};
use anyhow::{Context, Result};
use std::process::Command;
use std::{fs, thread};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";

fn splice(page: &str, name: &str, text: &str) -> Option<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let (before, rest) = page.split_once(&begin)?;
    let (_, after) = rest.split_once(&end)?;
    Some(format!("{before}{begin}\n\n{}\n\n{end}{after}", text.trim_end()))
}

/// Puts `text` between the page's two markers for `name`.
pub fn replace(name: &str, text: &str) -> Result<()> {
    let path = in_repository(PAGE);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {PAGE}"))?;
    let page =
        splice(&page, name, text).with_context(|| format!("{PAGE} lacks markers for {name}"))?;
    fs::write(path, page).with_context(|| format!("cannot write {PAGE}"))
}

pub fn save_chart(svg: &str) -> Result<()> {
    fs::write(in_repository(CHART), svg).with_context(|| format!("cannot write {CHART}"))?;
    replace("chart", "![Time and peak memory of each allocator against glibc](performance.svg)")
}

fn answer(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output();
    output.map_or("unknown".into(), |output| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The hardware, the system and the version of each peer.
pub fn machine(setup: &Setup, grids: &[Grid], rounds: u32) -> String {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let (processors, huge) =
        (read("/proc/cpuinfo"), read("/sys/kernel/mm/transparent_hugepage/enabled"));
    let model = processors.lines().find(|line| line.starts_with("model name"));
    let mut text = format!(
        "Measured in {rounds} rounds on {} CPUs ({}, {}), with Linux {}, transparent huge pages set \
         to `{}`, {} and {}.\n\n",
        thread::available_parallelism().map_or(1, usize::from),
        model.and_then(|line| line.split_once(": ")).map_or("unknown model", |(_, name)| name),
        std::env::consts::ARCH,
        answer("uname", "-r").split('-').next().unwrap_or_default(),
        huge.split(['[', ']']).nth(1).unwrap_or("never"),
        answer("getconf", "GNU_LIBC_VERSION"),
        answer("rustc", "--version"),
    );
    for allocator in grids.iter().take(1).flat_map(|grid| &grid.section.allocators) {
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
    fn the_page_has_a_place_for_everything() {
        let page = fs::read_to_string(in_repository(PAGE)).unwrap();
        let sections = crate::sections::all().into_iter().map(|section| section.name);
        for name in sections.chain(["chart", "targets", "machine"]) {
            let once = splice(&page, name, "first").expect(name);
            assert_eq!(splice(&once, name, "second"), splice(&page, name, "second"));
        }
    }
}
