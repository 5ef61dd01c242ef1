//! `/etc/slimguard.conf`, on a machine that is a private mount namespace with a machine-wide preload.

use crate::loader::module;
use crate::support::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::PathBuf;

/// The folder that programs see as `/etc`. It has the program `bin/app`, and `link` to that.
struct Machine(PathBuf);

impl Machine {
    fn new(name: &str) -> Option<Self> {
        if !native() || musl() {
            skip("needs the host's own loader");
            return None;
        }
        let machine = Self(scratch(&format!("config-{name}")));
        fs::write(machine.0.join("ld.so.preload"), library().to_str().unwrap()).unwrap();
        fs::create_dir(machine.0.join("bin")).unwrap();
        copy(&fixture("loader.c"), &machine.0.join("bin/app"));
        symlink("bin/app", machine.0.join("link")).unwrap();
        ["", "bin"].into_iter().for_each(|folder| machine.set_mode(folder, 0o755));
        (!machine.app().run().skipped()).then_some(machine)
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.0.join(name), Permissions::from_mode(mode)).unwrap();
    }

    fn with(&self, text: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.join("slimguard.conf"), text).unwrap();
        self.set_mode("slimguard.conf", 0o644);
        self
    }

    fn start(&self, path: &str) -> Run {
        program(fixture("private_etc.c")).args([&self.0]).arg(path)
    }

    fn app(&self) -> Run {
        self.start("/etc/bin/app").arg("says_who_serves")
    }

    fn server(&self) -> String {
        self.app().run().clean().stdout.trim().into()
    }
}

#[test]
fn a_line_names_a_program_by_any_path_or_by_a_pattern() {
    let Some(machine) = Machine::new("names") else { return };
    assert_eq!(machine.server(), "slimguard");
    for name in ["/etc/bin/app", "/etc/link", "\"/etc/bin/../link\"", "/etc/*/a?p", "*"] {
        assert_eq!(machine.with(format!("{name} glibc")).server(), "glibc", "{name}");
    }
    for name in ["/etc/bin/ap", "/bin/sh", "/etc/bin/*x", "#/etc/bin/app"] {
        assert_eq!(machine.with(format!("{name} glibc")).server(), "slimguard", "{name}");
    }
}

#[test]
fn lines_for_all_come_first_and_the_variable_last() {
    let Some(machine) = Machine::new("order") else { return };
    machine.with("/etc/link entropy=9,arenas=2\n* entropy=5,arenas=1,verbose\n/bin/sh wipe=off\n");
    let outcome = machine.app().options("arenas=3").run();
    outcome.succeeded().says("preset=default,entropy=9,arenas=3,verbose=on\n");
    machine.with("/etc/link environment=off").app().options("verbose").run().clean();
    assert_eq!(machine.with("/etc/link preset=default\n* glibc").server(), "slimguard");
    assert_eq!(machine.with("/etc/link glibc\n* entropy=9").server(), "glibc");
}

#[test]
fn a_program_that_is_handed_back_runs_as_without_the_library() {
    let Some(machine) = Machine::new("back") else { return };
    machine.with("* glibc");
    machine.app().options("stats,leaks").run().clean();
    machine.app().options("verbose").run().succeeded().says("hands this program back");
    for case in ["frees_take_effect", "frees_a_block_of_a_named_heap"] {
        machine.start("/etc/bin/app").arg(case).run().clean();
    }
    for (source, case) in [("early.c", ""), ("operators.cc", "every_form")] {
        machine.start(fixture(source).to_str().unwrap()).arg(case).run().clean();
    }
    // The allocator that is next in line gets the program, even one that calls `__libc_malloc`.
    let both = format!("{} {}", library().display(), module("-DWRAPPER").display());
    fs::write(machine.0.join("ld.so.preload"), both).unwrap();
    assert_eq!(machine.start("/etc/bin/app").arg("is_wrapped").run().clean().stdout, "glibc\n");
}

#[test]
fn a_mistake_gets_one_line_and_costs_only_itself() {
    let Some(machine) = Machine::new("mistakes") else { return };
    for (line, said) in [
        ("app glibc", "absolute path"),
        ("/etc/bin glibc", "not a file"),
        ("/opt/My App/app glibc", "unknown option \"App/app\""),
        ("/bin/sh entropy=99", "bad value \"99\""),
    ] {
        let outcome = machine.with(format!("# Programs\n{line}\n/etc/link glibc\n")).app().run();
        outcome.succeeded().says("slimguard: /etc/slimguard.conf, line 2: ").says(said);
        outcome.check(outcome.messages().len() == 1 && outcome.stdout == "glibc\n", "the rest");
    }
}

#[test]
fn a_file_that_cannot_be_trusted_or_read_is_ignored() {
    let Some(machine) = Machine::new("ignored") else { return };
    let is_ignored = |reason: &str| {
        let outcome = machine.app().run();
        outcome.says("is ignored").says(reason).check(outcome.stdout == "slimguard\n", "slimguard");
    };
    machine.with("* glibc\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    is_ignored("UTF-8");
    machine.with("* glibc\n".repeat(8193));
    is_ignored("64 KiB");
    assert_eq!(machine.with("* glibc\n".repeat(8192)).server(), "glibc");
    machine.set_mode("slimguard.conf", 0o664);
    is_ignored("nobody else may write");
    if chown(machine.with("* glibc").0.join("slimguard.conf"), Some(65_534), None).is_ok() {
        is_ignored("root must own it");
    }
}

#[test]
fn a_privileged_program_follows_only_what_root_alone_can_change() {
    let Some(machine) = Machine::new("secure") else { return };
    if chown(machine.0.join("bin/app"), None, Some(65_534)).is_err() {
        return skip("needs the right to change a file's group");
    }
    machine.set_mode("bin/app", 0o2710);
    if machine.server() != "slimguard, privileged" {
        return skip("this file system does not honour set-gid");
    }
    assert_eq!(machine.with("/etc/bin/app glibc").server(), "glibc, privileged");

    // Anyone could have made these names for the program.
    fs::create_dir(machine.0.join("open")).unwrap();
    machine.set_mode("open", 0o1777);
    fs::hard_link(machine.0.join("bin/app"), machine.0.join("open/app")).unwrap();
    for name in ["/etc/open/app", "/etc/open/*", "/etc/link"] {
        let run = machine.with(format!("{name} glibc")).start("/etc/open/app");
        let outcome = run.arg("says_who_serves").run();
        outcome.says("privileged").check(outcome.stdout.starts_with("slimguard"), "slimguard");
    }

    machine.with("* verbose,log=/etc/bin/log").app().options("log=/etc/open/log").run().clean();
    assert!(fs::read_to_string(machine.0.join("bin/log")).unwrap().contains("is in use"));
    for options in ["log=/etc/open/log", "trace,trace_file=/etc/open/log", "profile"] {
        machine.with(format!("* {options}")).app().run().succeeded().says("not writing");
    }
    assert!(!machine.0.join("open/log").exists());
}
