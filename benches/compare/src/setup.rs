//! Where the allocators and workloads are, and the environment that they run in.

use crate::allocator::{Allocator, Source};
use crate::workload::Job;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// The system's own programs, and not a version manager's wrappers, which would be timed too.
pub const PATH: &str = "/usr/bin:/bin:/usr/local/bin";

/// What was built, and where.
pub struct Setup {
    pub cache: PathBuf,
    pub timeout: u32,
    pub scale: f64,
    /// Peers that could not be built or do not serve `malloc`, with the reason.
    pub unusable: Vec<(Source, String)>,
}

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(HERE).join("../..").join(path)
}

impl Setup {
    pub fn new(cache: Option<&Path>, timeout: u32, scale: f64) -> Result<Self> {
        let cache = cache.map_or_else(|| Path::new(HERE).join("target/cache"), Path::to_owned);
        fs::create_dir_all(cache.join("bin"))
            .with_context(|| format!("cannot create {}", cache.display()))?;
        let cache = cache.canonicalize()?;
        ensure!(
            !cache.to_string_lossy().contains([' ', ':']),
            "LD_PRELOAD needs a --cache without spaces or colons"
        );
        Ok(Self { cache, timeout, scale, unusable: Vec::new() })
    }

    /// Why `source` is left out, if it is.
    pub fn objection(&self, source: &Source) -> Option<&str> {
        self.unusable.iter().find(|(peer, _)| peer == source).map(|(_, why)| why.as_str())
    }

    pub fn library(&self, source: &Source) -> PathBuf {
        match source {
            Source::Glibc => "libc.so.6".into(),
            Source::Slimguard => self.cache.join("libslimguard.so"),
            Source::Peer(name) => self.cache.join(format!("{name}.so")),
            Source::File(path) => path.clone(),
        }
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        self.cache.join("bin").join(name)
    }

    pub fn rust_binary(&self, allocator: &Allocator) -> PathBuf {
        let name = if allocator.source == Source::Slimguard { "slimguard" } else { "malloc" };
        self.cache.join(format!("rust/workload/over-{name}"))
    }

    /// Gives `command` the same small environment every time, with `allocator` serving `job`.
    pub fn configure(&self, command: &mut Command, job: &Job, allocator: &Allocator) {
        command.current_dir(format!("{HERE}/workloads/scripts")).env_clear().envs([
            ("PATH", PATH),
            ("PYTHONMALLOC", "malloc"),
            ("PYTHONHASHSEED", "1"),
            ("PERL_HASH_SEED", "1"),
        ]);
        if !allocator.options.is_empty() {
            command.env("SLIMGUARD_OPTIONS", &allocator.options);
        }
        let preload = match allocator.source {
            Source::Glibc => false,
            Source::Slimguard => !matches!(job, Job::Rust(_)),
            Source::Peer(_) | Source::File(_) => true,
        };
        if preload {
            command.env("LD_PRELOAD", self.library(&allocator.source));
        }
    }
}
