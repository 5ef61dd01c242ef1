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
    pub scale: f64,
    /// Peers that could not be built or do not serve `malloc`, with the reason.
    unusable: Vec<(Source, String)>,
}

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(HERE).join("../..").join(path)
}

fn require(program: &str) -> Result<()> {
    let found = PATH.split(':').any(|folder| Path::new(folder).join(program).exists());
    ensure!(found, "{program} is not in {PATH}; benches/README.md lists the packages");
    Ok(())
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

    /// Builds only what the run needs. Peers stay in the cache; all else is kept up to date.
    pub fn prepare(&mut self, sections: &[Section], allocators: &[Allocator]) -> Result<()> {
        let jobs = || sections.iter().flat_map(|s| &s.workloads).map(|workload| &workload.job);
        for job in jobs() {
            let Job::Installed(line) = job else { continue };
            let program = line.split(' ').next().unwrap_or(line);
            require(program)?;
        }
        let over_slimguard = allocators.iter().any(|a| a.source == Source::Slimguard);
        if over_slimguard {
            self.build_slimguard()?;
        }
        self.build_workloads(jobs().any(|job| matches!(job, Job::Rust(_))), over_slimguard)?;
        for allocator in allocators {
            let Source::Peer(name) = allocator.source else {
                self.confirm(allocator)?;
                continue;
            };
            if let Err(error) = self.build_peer(name).and_then(|()| self.confirm(allocator)) {
                eprintln!("a peer is left out: {error:#}");
                self.unusable.push((allocator.source.clone(), error.to_string()));
            }
        }
        Ok(())
    }

    /// Builds what counting instructions needs. The Rust programs are built only with slimguard.
    pub fn prepare_steps(&self, allocators: &[Allocator]) -> Result<()> {
        require("valgrind")?;
        let over_slimguard = allocators.iter().any(|a| a.source == Source::Slimguard);
        if over_slimguard {
            self.build_slimguard()?;
        }
        self.build_workloads(over_slimguard, over_slimguard)?;
        self.compile("cc", "steps.c", "-pthread")?;
        self.compile("c++", "new_delete.cc", "-fsized-deallocation")?;
        allocators.iter().try_for_each(|allocator| self.confirm(allocator))
    }

    /// Builds a file of `workloads` into the program of the same name.
    fn compile(&self, compiler: &str, file: &str, flag: &str) -> Result<()> {
        let mut command = Command::new(compiler);
        command.args(["-O2", "-g", "-Wall", "-Wextra", "-fno-builtin", "-D_GNU_SOURCE", flag]);
        let program = self.binary(file).with_extension("");
        build(command.arg(format!("{HERE}/workloads/{file}")).arg("-o").arg(program))
    }

    fn build_workloads(&self, rust: bool, over_slimguard: bool) -> Result<()> {
        for name in ["launch", "stress", "cliffs", "measure"] {
            let link = if name == "launch" { "-static" } else { "-pthread" };
            self.compile("cc", &format!("{name}.c"), link)?;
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

    fn build_slimguard(&self) -> Result<()> {
        let target = in_repository("target");
        cargo(&in_repository(""), &target, "--release --package slimguard-capi")?;
        // A copy, so that a build during the run does not change what is measured.
        let library = self.library(&Source::Slimguard);
        fs::copy(target.join("release/libslimguard.so"), library.with_extension("new"))?;
        Ok(fs::rename(library.with_extension("new"), library)?)
    }

    fn build_peer(&self, name: &'static str) -> Result<()> {
        if self.library(&Source::Peer(name)).exists() {
            return Ok(());
        }
        eprintln!("building {name}");
        build(Command::new(format!("{HERE}/peers/build.sh")).arg(&self.cache).arg(name))
    }

    /// A library that fails to load, or exports nothing, would silently be timed as glibc.
    fn confirm(&self, allocator: &Allocator) -> Result<()> {
        let source = &allocator.source;
        let library = self.library(source);
        let sample = run::once(self, &Job::C("measure", "owner 1000".into()), allocator)
            .with_context(|| format!("cannot run {} on {}", allocator.name, library.display()))?;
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
