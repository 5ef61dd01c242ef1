use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::skips::skip;
use crate::{Folder, output};

const DOUBLE_FREE: &str = "#include <stdlib.h>
int main(int argc, char **argv) {
    char *block = malloc(24);
    free(block);
    if (argc == 1) free(block);
    return 0;
}";

#[test]
fn a_double_free_is_located_as_well_as_the_program_allows() {
    let folder = Folder::new();
    for (flags, place) in [("-g", "bug.c:5"), ("", "main at "), ("-s", "/bug+0x")] {
        folder.compile("bug.c", DOUBLE_FREE, flags);
        let run = folder.slimguard("run -- ./bug").says("slimguard: double free").says(place);
        assert_eq!(run.status.signal(), Some(libc::SIGABRT));
        assert_eq!(folder.slimguard("run -- ./bug correct").exits(0).err, "");
    }
}

#[test]
fn every_preset_reaches_the_program() {
    let folder = Folder::new();
    for preset in ["fast", "light", "default", "strict", "debug"] {
        let run = folder.slimguard(&format!("run --preset {preset} -o verbose=on -- true"));
        run.exits(0).says(&format!("preset={preset}"));
    }
}

#[test]
fn children_are_covered_and_colour_is_optional() {
    let folder = Folder::new();
    folder.compile("bug.c", DOUBLE_FREE, "-g");
    let plain = folder.shell("run", "./bug; exit 3").exits(3).says("bug.c:5");
    assert!(!plain.err.contains('\x1b'));
    let mut forced = folder.command("run -o on_fault=report -- ./bug");
    output(forced.env("CLICOLOR_FORCE", "1")).exits(0).says("\x1b[");
    assert!(!output(forced.env("NO_COLOR", "1")).err.contains('\x1b'));
}

#[test]
fn streams_status_and_preloads_pass_through() {
    let folder = Folder::new();
    folder.write("input", "in\n");
    let mut command = folder.command("run -- sh -c");
    command.arg("cat; echo $LD_PRELOAD; echo err >&2; exit 7").env("LD_PRELOAD", "libm.so.6");
    let run = output(command.stdin(fs::File::open(folder.path("input")).unwrap())).exits(7);
    assert!(run.out.starts_with("in\n") && run.out.ends_with("/libslimguard.so:libm.so.6\n"));
    assert_eq!(run.err, "err\n");
}

#[test]
fn signals_reach_the_program() {
    let folder = Folder::new();
    // Every signal that an option can name, by its number since shells differ in their names.
    let options = (1..=64)
        .map(|n| (n, slimguard::Options::new().parse(&format!("stats_signal={n}")).is_ok()));
    let named = options.filter(|&(n, is_allowed)| is_allowed && !(36..64).contains(&n));
    for signal in named.map(|(n, _)| n).chain([libc::SIGTERM]) {
        let mut command = folder.command("run -- sh -c");
        let wait = "for i in $(seq 2000); do sleep 0.01; done";
        command.arg(format!("trap 'exit 9' {signal}; echo ready; {wait}"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        if is_ignored(child.id(), signal) {
            child.kill().and_then(|()| child.wait()).unwrap();
            continue;
        }
        output(folder.program("sh", "-c").arg(format!("kill -{signal} {}", child.id()))).exits(0);
        assert_eq!(child.wait().unwrap().code(), Some(9), "signal {signal}");
    }
}

/// `nohup` and a shell's background jobs pass some signals on as ignored.
fn is_ignored(pid: u32, signal: i32) -> bool {
    let process = procfs::process::Process::new(pid as i32).unwrap();
    process.status().unwrap().sigign >> (signal - 1) & 1 != 0
}

#[test]
fn closed_streams_and_ignored_signals_are_inherited() {
    let folder = Folder::new();
    let status = |script: &str, command: &str| {
        let mut shell = folder.program("sh", "-c");
        output(shell.arg(script).env("RUN", command)).status.code()
    };
    for script in [
        "$RUN /bin/echo text >&-",
        "$RUN cat <&-",
        "$RUN sh -c 'echo text >&2' 2>&-",
        "$RUN sh -c 'test -e /proc/$$/fd/1' <&- >&- 2>&-",
        "trap '' PIPE; $RUN sh -c 'kill -PIPE $$; exit 3'",
    ] {
        let (own, run) = (status(script, ""), concat!(env!("CARGO_BIN_EXE_slimguard"), " run --"));
        assert!(own != Some(0) && status(script, run) == own, "{script}");
    }
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let folder = Folder::new();
    folder.shell("run -o bogus=1", "touch ran").exits(2).says("bogus");
    folder.shell("run -o entropy=99", "touch ran").exits(2).says("entropy");
    folder.shell("run --preset bogus", "touch ran").exits(2).says("strict");
    folder.shell("trace --output missing/file", "touch ran").exits(2).says("cannot write");
    assert!(!folder.path("ran").exists());
    folder.slimguard("run -- ./missing").exits(127).says("cannot run ./missing");
}

#[test]
fn programs_that_ignore_preloading_are_refused() {
    let folder = Folder::new();
    folder.compile("alone.c", "void _start(void) { __builtin_trap(); }", "-static -nostdlib");
    folder.slimguard("run -- ./alone").exits(2).says("statically linked");
    folder.write("script", "#! ./alone\n");
    folder.slimguard("run -- ./script").exits(2).says("alone is statically linked");
    folder.compile("other.c", "int main(void) { return 0; }", "");
    let user = fs::metadata(folder.path("other")).unwrap().uid();
    if std::os::unix::fs::chown(folder.path("other"), Some(user + 1), None).is_err() {
        return skip("only root can give a file away");
    }
    fs::set_permissions(folder.path("other"), Permissions::from_mode(0o4755)).unwrap();
    folder.slimguard("run -- ./other").exits(2).says("set-uid");
}

#[test]
fn the_unpacked_library_is_private_and_checked() {
    let folder = Folder::new();
    let library = folder.shell("run", "printf %s $LD_PRELOAD").exits(0).out;
    let original = fs::read(&library).unwrap();
    fs::write(&library, "changed").unwrap();
    folder.slimguard("run -- true").exits(0);
    assert!(fs::read(&library).unwrap() == original);

    fs::set_permissions(folder.path("cache"), Permissions::from_mode(0o777)).unwrap();
    let mut command = folder.command("run -- true");
    command.env("HOME", folder.path("cache")).env("TMPDIR", folder.path("cache"));
    output(&mut command).exits(2).says("other users can write");
}
