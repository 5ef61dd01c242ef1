//! Builds the allocators and workloads, and confirms that each allocator serves `malloc`.

use crate::allocator::{Allocator, Source};
use crate::run;
use crate::sections::Section;
use crate::setup::{HERE, PATH, Setup, in_repository};
use crate::workload::Job;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;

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
}
