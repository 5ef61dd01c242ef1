//! Builds the allocators and workloads, and confirms that each allocator serves `malloc`.

use crate::allocator::{Allocator, Source};
use crate::run;
use crate::sections::Section;
use crate::workload::Job;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// The system's own programs, and not a version manager's wrappers, which would be timed too.
const PATH: &str = "/usr/bin:/bin:/usr/local/bin";

/// What was built, and where.
pub struct Setup {
    pub cache: PathBuf,
    pub timeout: u32,
    /// Peers that could not be built or do not serve `malloc`, with the reason.
    unusable: Vec<(Source, String)>,
}

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(HERE).join("../..").join(path)
}

fn build(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

fn cargo(directory: &Path, target: &Path, arguments: &str) -> Result<()> {
    let mut command = Command::new("cargo");
    command.current_dir(directory).args(["build", "--quiet", "--target-dir"]).arg(target);
    build(command.args(arguments.split(' ')))
}

impl Setup {
    /// Builds only what `sections` need. Peers stay in the cache; all else is kept up to date.
    pub fn prepare(cache: Option<&Path>, timeout: u32, sections: &[Section]) -> Result<Self> {
        let cache = cache.map_or_else(|| Path::new(HERE).join("target/cache"), Path::to_owned);
        fs::create_dir_all(cache.join("bin"))
            .with_context(|| format!("cannot create {}", cache.display()))?;
        let mut setup = Self { cache: cache.canonicalize()?, timeout, unusable: Vec::new() };
        ensure!(
            !setup.cache.to_string_lossy().contains([' ', ':', ',']),
            "LD_PRELOAD and SLIMGUARD_OPTIONS need a --cache without spaces, colons or commas"
        );
        let jobs = || sections.iter().flat_map(|s| &s.workloads).map(|workload| &workload.job);
        for program in jobs().flat_map(Job::needs) {
            let found = PATH.split(':').any(|folder| Path::new(folder).join(program).exists());
            ensure!(found, "{program} is not in {PATH}; benches/README.md lists the packages");
        }
        let mut sources = Vec::new();
        for allocator in sections.iter().flat_map(|section| &section.allocators) {
            if !sources.contains(&allocator.source) {
                sources.push(allocator.source.clone());
            }
        }
        setup.build_workloads(jobs().any(Job::is_rust), sources.contains(&Source::Slimguard))?;
        for source in sources {
            match setup.build_library(&source).and_then(|()| setup.confirm(&source)) {
                Err(error) if matches!(source, Source::Peer(_)) => {
                    eprintln!("a peer is left out: {error:#}");
                    setup.unusable.push((source, error.to_string()));
                }
                result => result?,
            }
        }
        Ok(setup)
    }

    fn build_workloads(&self, rust: bool, over_slimguard: bool) -> Result<()> {
        for (name, link) in [("launch", "-static"), ("stress", "-pthread"), ("measure", "-pthread")]
        {
            let mut cc = Command::new("cc");
            cc.args(["-O2", "-g", "-Wall", "-Wextra", "-fno-builtin", "-D_GNU_SOURCE", link]);
            build(cc.arg(format!("{HERE}/workloads/{name}.c")).arg("-o").arg(self.binary(name)))?;
        }
        if !rust {
            return Ok(());
        }
        let features = if over_slimguard { " --features slimguard" } else { "" };
        let arguments = format!("--profile workload --package rust-workloads{features}");
        cargo(Path::new(HERE), &self.cache.join("rust"), &arguments)?;
        if over_slimguard {
            let sample =
                run::once(self, &Job::Rust("owner"), &Allocator::slimguard("default", ""))?;
            let share = sample.metric("glibc_share")?;
            ensure!(share < 0.5, "over-slimguard takes its blocks from glibc");
            let bad = Allocator::slimguard("", "no_such_option=on");
            let refused = run::once(self, &Job::Rust("owner"), &bad).is_err();
            ensure!(refused, "over-slimguard ignores SLIMGUARD_OPTIONS");
        }
        Ok(())
    }

    fn build_library(&self, source: &Source) -> Result<()> {
        match source {
            Source::Slimguard => {
                let target = in_repository("target");
                cargo(&in_repository(""), &target, "--release --package slimguard-capi")?;
                // A copy, so that a build during the run does not change what is measured.
                let library = self.library(source);
                fs::copy(target.join("release/libslimguard.so"), library.with_extension("new"))?;
                Ok(fs::rename(library.with_extension("new"), library)?)
            }
            Source::Peer(name) if !self.library(source).exists() => {
                eprintln!("building {name}");
                build(Command::new(format!("{HERE}/peers/build.sh")).arg(&self.cache).arg(name))
            }
            _ => Ok(()),
        }
    }

    /// A library that fails to load, or exports nothing, would silently be timed as glibc.
    fn confirm(&self, source: &Source) -> Result<()> {
        let allocator = Allocator { source: source.clone(), ..Allocator::glibc() };
        let library = self.library(source);
        let sample = run::once(self, &Job::C("measure owner 1000".into()), &allocator)
            .with_context(|| format!("cannot run on {}", library.display()))?;
        let exported = sample.output.lines().all(|file| Path::new(file).ends_with(&library));
        let from_glibc = sample.metric("glibc_share")? > 0.5;
        ensure!(
            exported && from_glibc == (*source == Source::Glibc),
            "{} does not serve malloc",
            library.display()
        );
        Ok(())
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

    /// For logs and traces. It is emptied after each run.
    pub fn scratch(&self) -> PathBuf {
        self.cache.join("scratch")
    }

    /// Gives `command` the same small environment every time, with `allocator` serving `job`.
    pub fn configure(&self, command: &mut Command, job: &Job, allocator: &Allocator) {
        command.current_dir(format!("{HERE}/workloads/scripts")).env_clear().envs([
            ("PATH", PATH),
            ("PYTHONMALLOC", "malloc"),
            ("PYTHONHASHSEED", "1"),
            ("PERL_HASH_SEED", "1"),
        ]);
        let options = allocator.options.replace("SCRATCH", &self.scratch().to_string_lossy());
        if !options.is_empty() {
            command.env("SLIMGUARD_OPTIONS", options);
        }
        let preload = match allocator.source {
            // Redis is usually linked to jemalloc, which glibc has to be put ahead of.
            Source::Glibc => matches!(job, Job::Redis),
            Source::Slimguard => !job.is_rust(),
            Source::Peer(_) | Source::File(_) => true,
        };
        if preload {
            command.env("LD_PRELOAD", self.library(&allocator.source));
        }
    }
}
