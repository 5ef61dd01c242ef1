//! The allocators under comparison.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

const PRESETS: [&str; 4] = ["fast", "default", "light", "strict"];

/// The peers of a full run, each with its title in the README.
const PEERS: [(&str, &str); 5] = [
    ("hardened_malloc", "hardened_malloc"),
    ("hardened_light", "hardened_malloc, light"),
    ("scudo", "Scudo"),
    ("mimalloc_secure", "mimalloc secure"),
    ("snmalloc_checks", "snmalloc, checks"),
];

/// These run only when they are named, or as a section's guests.
const OTHER_PEERS: [&str; 3] = ["compatmalloc", "jemalloc", "mimalloc"];

/// Where an allocator's code comes from.
#[derive(Clone, PartialEq)]
pub enum Source {
    Glibc,
    /// This checkout.
    Slimguard,
    /// A name that `peers/build.sh` knows.
    Peer(&'static str),
    File(PathBuf),
}

impl Source {
    pub fn file(path: &Path) -> Result<Self> {
        let whole =
            path.canonicalize().with_context(|| format!("no library at {}", path.display()));
        whole.map(Self::File)
    }
}

/// A library and its settings.
#[derive(Clone, PartialEq)]
pub struct Allocator {
    pub name: String,
    pub source: Source,
    /// The value of `SLIMGUARD_OPTIONS`.
    pub options: String,
}

impl Allocator {
    fn new(name: &str, source: Source, options: &str) -> Self {
        Self { name: name.into(), source, options: options.into() }
    }

    pub fn glibc() -> Self {
        Self::new("glibc", Source::Glibc, "")
    }

    pub fn slimguard(name: &str, options: &str) -> Self {
        Self::new(name, Source::Slimguard, options)
    }

    pub fn preset(name: &str) -> Self {
        Self::slimguard(name, &format!("preset={name}"))
    }

    /// Reads `[LIBRARY][@OPTIONS]`.
    pub fn parse(text: &str) -> Result<Self> {
        let (path, options) = text.split_once('@').unwrap_or((text, ""));
        if path.is_empty() {
            return Ok(Self::slimguard(text, options));
        }
        Ok(Self::new(text, Source::file(path.as_ref())?, options))
    }

    pub fn peer(name: &'static str) -> Self {
        Self::new(name, Source::Peer(name), "")
    }

    /// The allocators of a full run, with glibc first.
    pub fn published() -> Vec<Self> {
        let presets = PRESETS.map(Self::preset);
        [&[Self::glibc()][..], &presets, &PEERS.map(|(name, _)| Self::peer(name))].concat()
    }

    pub fn all() -> Vec<Self> {
        [Self::published(), OTHER_PEERS.map(Self::peer).into()].concat()
    }

    /// What the README calls a preset or a peer.
    pub fn title(&self) -> String {
        match PEERS.iter().find(|(name, _)| *name == self.name) {
            Some((_, title)) => title.to_string(),
            None if self.source != Source::Slimguard => self.name.clone(),
            None => format!("slimguard, `{}`", self.name),
        }
    }
}
