//! The programs that were started and never served, from the notes that `libslimguard-check.so` writes. Its
//! `checking/children.rs` describes those.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use wildmatch::WildMatch;

use crate::text::{self, printable};

/// A program that went unchecked, for one reason.
pub struct Unchecked {
    /// As its parent named it. For `system` and `popen`, that is the command.
    pub program: String,
    pub lost_environment: bool,
    pub count: u64,
}

impl Unchecked {
    pub fn warning(&self) -> String {
        let why = match self.lost_environment {
            true => {
                "it was started without our LD_PRELOAD or SLIMGUARD_ variables, or with others in their place"
            }
            false => {
                "it was never served, as a static, 32-bit or set-uid program, or another user's, is not"
            }
        };
        let times = if self.count == 1 {
            String::new()
        } else {
            format!(" {}", text::count(self.count, "time"))
        };
        format!("{} went unchecked{times}: {why}", printable(&self.program))
    }
}

/// `only` has the patterns of the programs that were to be checked, or none for all.
pub fn unchecked(notes: &Path, only: &[String]) -> Result<Vec<Unchecked>> {
    let notes =
        fs::read(notes).context("cannot read the notes of the programs that were started")?;
    Ok(among(&String::from_utf8_lossy(&notes), only))
}

fn among(notes: &str, only: &[String]) -> Vec<Unchecked> {
    let (mut served, mut awaited, mut missed) = (HashSet::new(), HashMap::new(), Vec::new());
    for note in notes.split('\0') {
        let [event, pid, environment, name] = note.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let program = (name, environment == "cleared");
        match event {
            "serves" => {
                served.insert(pid);
                // With options of its own, it is served but not checked.
                missed.extend(awaited.remove(pid).filter(|program: &(_, bool)| program.1));
            }
            "failed" => _ = awaited.remove(pid),
            // An earlier one here was that of another process with the same pid.
            "exec" => missed.extend(awaited.insert(pid, program)),
            "spawn" | "shell" if program.1 => missed.push(program),
            "spawn" if !served.contains(pid) => missed.extend(awaited.insert(pid, program)),
            _ => {}
        }
    }
    // A program without the environment can't pass it on to one that was to be checked.
    let matters = |&(path, lost_environment): &(&str, bool)| {
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_for = |pattern: &String| {
            WildMatch::new(pattern).matches(if pattern.contains('/') { path } else { name })
        };
        lost_environment || only.is_empty() || only.iter().any(is_for)
    };
    let mut counts = BTreeMap::new();
    missed
        .into_iter()
        .chain(awaited.into_values())
        .filter(matters)
        .for_each(|it| *counts.entry(it).or_default() += 1);
    let each = |((name, lost_environment), count): ((&str, _), _)| Unchecked {
        program: name.into(),
        lost_environment,
        count,
    };
    counts.into_iter().map(each).collect()
}

#[test]
fn a_program_is_unchecked_unless_its_process_is_served_afterwards() {
    let notes = "serves 1 kept |exec 2 kept /no/a|failed 2 kept |exec 2 kept a|serves 2 kept |exec 2 kept /bin/b c|\
        serves 3 kept |spawn 3 kept d|spawn 4 kept e|serves 4 kept |spawn 5 cleared f|spawn 6 cleared f|\
        shell 0 kept g|shell 0 cleared h|exec 7 kept i|";
    let found = |only: &[String]| {
        let all = among(&notes.replace('|', "\0"), only);
        Vec::from_iter(
            all.iter().map(|it| format!("{}:{}:{}", it.program, it.lost_environment, it.count)),
        )
    };
    assert_eq!(found(&[]), ["/bin/b c:false:1", "f:true:2", "h:true:1", "i:false:1"]);
    assert_eq!(found(&["b*".into()]), ["/bin/b c:false:1", "f:true:2", "h:true:1"]);
}
