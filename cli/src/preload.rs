//! Whether preloading can work, and the environment that asks for it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, bail, ensure};
use object::Endianness;
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::os;

pub const OPTIONS: &str = "SLIMGUARD_OPTIONS";
/// The patterns of `--only`, one to a line.
pub const ONLY: &str = "SLIMGUARD_ONLY";
/// The file for [notes](crate::findings) of the programs that are started.
pub const CHILDREN: &str = "SLIMGUARD_CHILDREN";

/// The command for a program and its arguments, of which clap has ensured at least one.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Puts `library` ahead of anything that is already preloaded.
pub fn add(command: &mut Command, library: &Path) {
    let mut list = library.as_os_str().to_owned();
    if let Some(existing) = env::var_os("LD_PRELOAD").filter(|list| !list.is_empty()) {
        list.push(":");
        list.push(existing);
    }
    command.env("LD_PRELOAD", list);
}

pub fn check_options(text: &str) -> Result<slimguard::Options> {
    slimguard::Options::new()
        .parse(text)
        .map_err(|error| anyhow!("{}", error.to_string().trim_start_matches("slimguard: ")))
}

/// The file that serves `malloc` in a fresh process, with `library` preloaded if there is one.
pub fn malloc_provider(library: Option<&Path>) -> Result<PathBuf> {
    let mut probe = Command::new(env::current_exe()?);
    probe.arg("malloc-provider").env_remove(OPTIONS);
    if let Some(library) = library {
        probe.env("LD_PRELOAD", library);
    }
    let output = probe.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let loaded = output.status.success() && !complaint.contains("cannot be preloaded");
    ensure!(loaded, "preloading failed: {}", complaint.trim());
    Ok(OsStr::from_bytes(&output.stdout).into())
}

pub fn check_replaces_malloc(library: &Path) -> Result<()> {
    let separator = library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte));
    ensure!(!separator, "LD_PRELOAD cannot hold a path with a space or a colon");
    let provider = malloc_provider(Some(library))?;
    ensure!(provider == library, "it does not replace malloc");
    Ok(())
}

/// Refuses a program that the loader would run without our library. One that can't be found or
/// read is left for `exec` to judge.
pub fn check_program(name: &OsStr) -> Result<()> {
    let mut next = find(name);
    // The kernel follows this many interpreters at most.
    for _ in 0..5 {
        let Some(path) = next.take().filter(|path| path.is_file()) else { break };
        let mut start = Vec::new();
        let _ = File::open(&path).map(|file| file.take(256).read_to_end(&mut start));
        if let Some(line) = start.strip_prefix(b"#!") {
            let word = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty());
            next = word.map(|word| OsStr::from_bytes(word).into());
        } else if let Some(reason) = obstacle(&path, &start) {
            bail!("cannot preload the allocator: {} {reason}", path.display());
        }
    }
    Ok(())
}

fn obstacle(path: &Path, start: &[u8]) -> Option<&'static str> {
    let (status, (user, group)) = (path.metadata().ok()?, os::identity());
    if status.mode() & 0o4000 != 0 && status.uid() != user {
        return Some("is set-uid, so the loader ignores LD_PRELOAD; run a plain copy of it");
    }
    if status.mode() & 0o2010 == 0o2010 && status.gid() != group {
        return Some("is set-gid, so the loader ignores LD_PRELOAD; run a plain copy of it");
    }
    if user != 0 && os::has_capabilities(path) {
        return Some("has capabilities, so the loader ignores LD_PRELOAD; run a plain copy of it");
    }
    if start.starts_with(b"\x7fELF\x01") {
        return Some("is a 32-bit program");
    }
    let data = object::ReadCache::new(File::open(path).ok()?);
    let header = FileHeader64::<Endianness>::parse(&data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, &data).ok()?;
    let dynamic = segments.iter().any(|segment| segment.p_type(endian) == PT_INTERP);
    let loader = path.file_name()?.as_bytes().starts_with(b"ld-linux");
    (!dynamic && !loader).then_some(
        "is statically linked; link it dynamically, or with libslimguard.a from `slimguard install`",
    )
}

fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into()))
        .map(|folder| folder.join(name))
        .find(|path| path.metadata().is_ok_and(|s| s.is_file() && s.mode() & 0o111 != 0))
}
