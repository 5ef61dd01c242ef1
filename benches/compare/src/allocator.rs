//! The allocators under comparison.

use anyhow::{Context, Result};
use std::path::PathBuf;

const PEERS: [&str; 8] = [
    "hardened_malloc",
    "hardened_light",
    "scudo",
    "mimalloc_secure",
    "snmalloc_checks",
    "compatmalloc",
    "jemalloc",
    "mimalloc",
];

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

    /// Reads `[LIBRARY][@OPTIONS]`.
    pub fn parse(text: &str) -> Result<Self> {
        let (path, options) = text.split_once('@').unwrap_or((text, ""));
        if path.is_empty() {
            return Ok(Self::slimguard(text, options));
        }
        let path = std::fs::canonicalize(path).with_context(|| format!("no library at {path}"))?;
        Ok(Self::new(text, Source::File(path), options))
    }

    /// glibc, the three presets and every peer.
    pub fn everyone() -> Vec<Self> {
        let mut all = vec![
            Self::glibc(),
            Self::slimguard("light", "preset=light"),
            Self::slimguard("default", ""),
            Self::slimguard("strict", "preset=strict"),
        ];
        all.extend(PEERS.map(|peer| Self::new(peer, Source::Peer(peer), "")));
        all
    }
}
