//! Suppressions: patterns as LeakSanitizer has them, Valgrind's entries, and ours in the same form.

mod generate;
mod system;
mod valgrind;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use wildmatch::WildMatch;

use crate::report::FaultReport;
use crate::symbols::Place;
use crate::text::printable;
pub use generate::{entry, save};

const MOST_BYTES: u64 = 16 << 20;

/// What a command looks for, or a suppression is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Faults,
    Leaks,
    Both,
}

/// What a suppression may hide.
#[derive(Clone, Copy)]
pub enum Finding<'a> {
    Leak {
        is_direct: bool,
        stack: &'a [Place],
    },
    /// The first stack is where it was detected.
    Fault {
        report: &'a FaultReport,
        stacks: &'a [Vec<Place>; 3],
    },
}

enum Rule {
    Pattern(Subject, WildMatch),
    Valgrind(valgrind::Entry),
}

pub struct Suppression {
    /// The file and line, unless it is from the command line.
    pub origin: Option<(PathBuf, usize)>,
    /// The pattern, or the entry's name.
    pub text: String,
    rule: Rule,
    is_used: bool,
}

/// The suppressions that can apply to a command's findings.
pub struct Suppressions(Vec<Suppression>);

impl Suppressions {
    /// A pattern with no prefix is about `subject`.
    pub fn new(patterns: &[String], files: &[PathBuf], subject: Subject) -> Result<Self> {
        let mut all = Vec::new();
        for text in patterns {
            let rule = Rule::pattern(text, subject).context("--suppress")?;
            all.push(Suppression { origin: None, text: text.clone(), rule, is_used: false });
        }
        for path in files {
            let text = read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let rules =
                parse(&text, subject).map_err(|error| anyhow!("{}:{error:#}", path.display()));
            all.extend(rules?.into_iter().map(|(line, text, rule)| Suppression {
                origin: Some((path.clone(), line)),
                text,
                rule,
                is_used: false,
            }));
        }
        all.retain(|each| subject != Subject::Faults || each.rule.subject() == Subject::Faults);
        Ok(Self(all))
    }

    /// Those that a program gave for its own leaks. A line that can't be read hides nothing.
    pub fn of_program(lines: &[String]) -> Self {
        let each = |text: &String| {
            let rule = Rule::pattern(text, Subject::Leaks).ok()?;
            Some(Suppression { origin: None, text: text.clone(), rule, is_used: false })
        };
        Self(lines.iter().filter_map(each).collect())
    }

    /// Whether any matches. All that do count as used.
    pub fn hide(&mut self, finding: Finding) -> bool {
        let matching = self.0.iter_mut().filter(|each| each.rule.matches(finding));
        matching.map(|each| each.is_used = true).count() != 0
    }

    pub fn has_any_for_faults(&self) -> bool {
        self.0.iter().any(|each| each.rule.subject() == Subject::Faults)
    }

    /// The most frames that one of them names.
    pub fn depth(&self) -> usize {
        let depth = |each: &Suppression| match &each.rule {
            Rule::Pattern(..) => 1,
            Rule::Valgrind(entry) => entry.depth(),
        };
        self.0.iter().map(depth).max().unwrap_or(0)
    }

    pub fn unused(&self) -> impl Iterator<Item = &Suppression> {
        self.0.iter().filter(|each| !each.is_used)
    }
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than {} MiB", MOST_BYTES >> 20);
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n"))
}

/// Each rule, with its line and its text. An error starts with the number of its line.
fn parse(text: &str, subject: Subject) -> Result<Vec<(usize, String, Rule)>> {
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
    let lines: Vec<_> = lines.filter(|(_, l)| !l.is_empty() && !l.starts_with('#')).collect();
    let is_binary = |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && c != '\t');
    if let Some((number, _)) = lines.iter().find(|(_, line)| line.contains(is_binary)) {
        bail!("{number}: this is not text; save the file as UTF-8");
    }
    let (mut lines, mut rules) = (lines.into_iter(), Vec::new());
    while let Some((number, line)) = lines.next() {
        if line == "{" {
            let (name, entry) = valgrind::Entry::parse(number, &mut lines)?;
            rules.extend(entry.map(|entry| (number, name.into(), Rule::Valgrind(entry))));
        } else if is_of_another_format(line) {
            let problem = "is neither a pattern nor part of a Valgrind entry between { and } lines; \
                           to match this text, put leak: or fault: before it";
            return Err(refusal(number, line, problem));
        } else {
            rules.push((number, line.into(), Rule::pattern(line, subject).context(number)?));
        }
    }
    Ok(rules)
}

fn refusal(number: usize, line: &str, problem: &str) -> anyhow::Error {
    anyhow!("{number}: `{}` {problem}", printable(&line.chars().take(80).collect::<String>()))
}

fn split_prefix(line: &str) -> Option<(Subject, &str)> {
    let (prefix, rest) = line.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
    match &*prefix.trim().to_ascii_lowercase() {
        "leak" => Some((Subject::Leaks, rest.trim())),
        "fault" => Some((Subject::Faults, rest.trim())),
        _ => None,
    }
}

/// Whether a line is one that other tools' files have, and no function, file or module would.
fn is_of_another_format(line: &str) -> bool {
    // JSON, XML, YAML, Valgrind's log, and a Valgrind entry on one line.
    const STARTS: [&str; 12] =
        ["{\"", "[{", "[\"", "\"", "<?", "</", "<!", "- ", "---", "==", "{ ", "//"];
    let end = line.find(|c: char| !c.is_alphanumeric() && !"_-.,*".contains(c));
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    let is_name = !word.is_empty() && !word.ends_with("operator");
    let has_type = match rest.trim_start().split_at_checked(1) {
        // The other sanitizers' `race:name`, but not `name::member` or `file:line`.
        Some((":", after)) => {
            !word.contains(['.', '*'])
                && !after.starts_with(|c: char| c == ':' || c.is_ascii_digit())
        }
        // Dr. Memory's `name=text` and `module!function`.
        Some(("=" | "!", _)) => true,
        _ => false,
    };
    let is_section = line.starts_with('[') && line.ends_with(']') && !line.contains([':', ' ']);
    STARTS.iter().any(|start| line.starts_with(start))
        || ["}", "[", "..."].contains(&line)
        || is_section
        || (is_name && has_type && split_prefix(line).is_none())
}

impl Rule {
    fn pattern(text: &str, subject: Subject) -> Result<Self> {
        let (subject, pattern) = split_prefix(text).unwrap_or((subject, text));
        ensure!(!pattern.is_empty(), "`{}` has an empty pattern", printable(text));
        let start = pattern.strip_prefix('^').map_or_else(|| format!("*{pattern}"), str::to_owned);
        let whole = start.strip_suffix('$').map_or_else(|| format!("{start}*"), str::to_owned);
        Ok(Self::Pattern(subject, WildMatch::new(&whole)))
    }

    fn subject(&self) -> Subject {
        match self {
            Self::Pattern(subject, _) => *subject,
            Self::Valgrind(entry) => entry.subject(),
        }
    }

    fn matches(&self, finding: Finding) -> bool {
        let occurs = |pattern: &WildMatch, stack: &[Place]| {
            stack.iter().flat_map(Place::names).any(|name| pattern.matches(&name))
        };
        match (self, finding) {
            (Self::Valgrind(entry), _) => entry.matches(finding),
            (
                Self::Pattern(Subject::Leaks | Subject::Both, pattern),
                Finding::Leak { stack, .. },
            ) => occurs(pattern, stack),
            (
                Self::Pattern(Subject::Faults | Subject::Both, pattern),
                Finding::Fault { stacks, .. },
            ) => stacks.iter().any(|stack| occurs(pattern, stack)),
            (Self::Pattern(..), _) => false,
        }
    }
}

#[test]
fn whatever_can_name_a_place_is_a_pattern() {
    let patterns = "main|^app::f*t()$|parser.c:12|parser:12|parser.c:*|libfoo.so|/opt/a=b/|\
        operator=|Name::operator!=|operator new[]|<T as a::B>::c|{{closure}}|{lambda()#1}|\
        f[abi:cxx11]|[abi:cxx11]|leak:race:x|LEAK : x|fault:x|fault::raise|*";
    for pattern in patterns.split('|') {
        assert_eq!(parse(pattern, Subject::Leaks).unwrap().len(), 1, "{pattern}");
    }
}

#[test]
fn a_line_of_another_format_is_refused_by_its_number() {
    let lines = "race:f|race:*|interceptor_via_fun:f|signed-integer-overflow:a.c|leaks:f|fun:malloc|\
        Memcheck:Leak|}|...|{\"leak\": 1}|[|[address]|<?xml?>|- main|suppressions:|name=a|\
        libc.so.6!malloc|*!main|==12== HEAP SUMMARY:|{ a Memcheck:Leak }|leak:|a\0b|{";
    for line in lines.split('|') {
        let error =
            parse(&format!("# comment\n\nmain\n{line}\n"), Subject::Leaks).err().expect(line);
        assert!(format!("{error:#}").starts_with("4: "), "{error:#}");
    }
}
