//! What becomes of the files that the commands are asked to write.

use crate::Folder;

const WRITERS: [&str; 5] = [
    "leaks --output",
    "compare --rounds 1 --svg",
    "compare --rounds 1 --csv",
    "monitor --svg",
    "monitor --csv",
];

#[test]
fn a_failed_run_keeps_an_old_file_and_leaves_no_new_one() {
    let folder = Folder::new();
    folder.write("old", "earlier result");
    for words in WRITERS.iter().chain(&["trace --output"]) {
        folder.slimguard(&format!("{words} old -- ./missing")).exits(127);
        folder.slimguard(&format!("{words} new -- ./missing")).exits(127);
        assert_eq!(folder.read("old"), "earlier result", "{words}");
        assert!(!folder.path("new").exists(), "{words}");
    }
}

#[test]
fn a_good_run_replaces_all_of_an_old_file() {
    let folder = Folder::new();
    for words in WRITERS {
        folder.write("old", "earlier result".repeat(50_000));
        folder.slimguard(&format!("{words} old -- true")).exits(0);
        let text = folder.read("old");
        assert!(!text.is_empty() && !text.contains("earlier") && !text.contains('\x1b'), "{words}");
    }
}

#[test]
fn a_failed_write_names_the_file() {
    let folder = Folder::new();
    for words in WRITERS {
        for path in ["/dev/full", "missing/file"] {
            let output = folder.slimguard(&format!("{words} {path} -- true"));
            output.exits(2).says(&format!("cannot write {path}"));
        }
    }
}

#[test]
fn a_file_given_as_an_option_gets_a_hint() {
    let folder = Folder::new();
    folder.slimguard("leaks -o out.txt -- true").exits(2).says("not a file");
    let mut spaced = folder.command("run -o");
    crate::output(spaced.args(["log=my app.log", "true"])).exits(2).says("needs double quotes");
}

#[test]
fn traces_of_an_earlier_run_are_pointed_out() {
    let folder = Folder::new();
    folder.write("t.1", "");
    folder.slimguard("trace --output t -- /bin/echo").exits(0).says("1 file from before this run");
}
