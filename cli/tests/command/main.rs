//! Runs the built command as a user would.

mod adopting;
mod attach;
mod builds;
mod charts;
mod check;
mod debug_files;
mod diagnoses;
mod install;
mod leak_reports;
mod outputs;
mod pipeline;
mod profiles;
mod released;
mod run;
mod show;
#[path = "../../../tests/support/skips.rs"]
mod skips;
mod suppressions;
mod symbolize;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// A scratch folder that commands run in, and unpack the library to.
struct Folder(tempfile::TempDir);

struct Output {
    status: std::process::ExitStatus,
    out: String,
    err: String,
}

impl Output {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in:\n{}", self.err);
        self
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}\n{}", self.out, self.err))
    }
}

fn output(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into();
    Output { status: output.status, out: text(output.stdout), err: text(output.stderr) }
}

impl Folder {
    fn new() -> Self {
        use std::os::unix::fs::PermissionsExt;
        let private = fs::Permissions::from_mode(0o700);
        Self(tempfile::Builder::new().permissions(private).tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn program(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        for variable in
            ["SLIMGUARD_OPTIONS", "CLICOLOR_FORCE", "NO_COLOR", "LD_LIBRARY_PATH", "DESTDIR"]
        {
            command.env_remove(variable);
        }
        command
    }

    fn command(&self, words: &str) -> Command {
        self.program(env!("CARGO_BIN_EXE_slimguard"), words)
    }

    fn slimguard(&self, words: &str) -> Output {
        output(&mut self.command(words))
    }

    fn shell(&self, words: &str, script: &str) -> Output {
        output(self.command(words).args(["--", "sh", "-c", script]))
    }

    /// Builds `x.c` or `x.cc` into `x`.
    fn compile(&self, file: &str, source: &str, flags: &str) {
        self.write(file, source);
        let (name, extension) = file.split_once('.').unwrap();
        let compiler = if extension == "c" { "cc" } else { "c++" };
        let words = format!("-O0 -fno-builtin -w {file} -o {name} {flags}");
        output(&mut self.program(compiler, &words)).exits(0);
    }

    /// The offset of the function whose symbol contains `name`.
    fn offset(&self, program: &str, name: &str) -> u64 {
        use object::{Object, ObjectSymbol};
        let bytes = fs::read(self.path(program)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        file.symbols().find(|s| s.name().is_ok_and(|n| n.contains(name))).unwrap().address()
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let folder = Folder::new();
    let script = folder.slimguard("completions bash").exits(0).out;
    for name in [
        "run",
        "check",
        "leaks",
        "trace",
        "profile",
        "stats",
        "trim",
        "show",
        "symbolize",
        "compare",
        "monitor",
        "install",
    ] {
        assert!(folder.slimguard(&format!("{name} --help")).exits(0).out.contains("Examples:"));
        assert!(script.contains(name));
    }
}
