//! The entries of Valgrind's suppression files, as its manual describes them.

use std::fs;

use anyhow::Result;
use wildmatch::WildMatch;

use super::{Finding, Subject, refusal};
use crate::symbols::{Place, demangle};

/// The faults that Memcheck calls `Free`, and those that it calls `Addr1` to `Addr32`.
const BAD_FREES: [&str; 5] =
    ["double free", "invalid free", "invalid realloc", "wrong size", "wrong family"];
const BAD_ACCESSES: [&str; 2] = ["use after free", "guard page hit"];

/// The functions that Valgrind replaces. Its stacks start in them, and ours at their caller.
const ALLOCATOR: &str = "malloc calloc realloc reallocarray memalign posix_memalign aligned_alloc \
    valloc pvalloc free cfree __builtin_new __builtin_vec_new __builtin_delete __builtin_vec_delete";
/// How the symbols of every `operator new` and `operator delete` begin.
const OPERATORS: [&str; 4] = ["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"];

pub struct Entry {
    kind: Kind,
    steps: Vec<Step>,
}

enum Kind {
    Leak { direct: bool, indirect: bool },
    Free,
    Access,
}

/// A line of the calling context.
enum Step {
    AnyFrames,
    Function(String),
    Object(String),
    Source(String, Option<u32>),
}

impl Entry {
    /// Reads what follows the `{` on line `start`, and gives the entry's name. There is no entry if
    /// it is for another tool, or for an error that we never find.
    pub fn parse<'a>(
        start: usize,
        lines: &mut impl Iterator<Item = (usize, &'a str)>,
    ) -> Result<(&'a str, Option<Self>)> {
        let mut next = || {
            let line = lines.next().filter(|(_, line)| *line != "{");
            line.ok_or_else(|| refusal(start, "{", "starts a Valgrind entry that no } ends"))
        };
        let (number, name) = next()?;
        let (number, line) = if name == "}" { (number, name) } else { next()? };
        let is_word = |c: char| c.is_ascii_alphanumeric() || "-_, ".contains(c);
        let words = line.split_once(':').filter(|(tools, _)| tools.chars().all(is_word));
        // Without a name, a later line would pass for that of another tool.
        let is_later = Step::parse(line).is_some() || line.starts_with("match-leak-kinds");
        let Some((tools, kind)) = words.filter(|_| !is_later) else {
            let problem = "should be a tool and a kind, such as Memcheck:Leak, after { and a name";
            return Err(refusal(number, line, problem));
        };
        let is_ours = tools.split(',').any(|tool| tool.trim().eq_ignore_ascii_case("memcheck"));
        let kind = kind.trim().to_ascii_lowercase();
        let mut kind = match kind.trim_end_matches(|c: char| c.is_ascii_digit()) {
            _ if !is_ours => None,
            "leak" => Some(Kind::Leak { direct: true, indirect: true }),
            "free" => Some(Kind::Free),
            "addr" => Some(Kind::Access),
            "value" | "cond" | "jump" | "param" | "overlap" | "user" | "coremem" | "mempool"
            | "fishyvalue" | "realloczero" | "badalign" | "badsize" | "sizemismatch"
            | "alignmentmismatch" | "unsafezerosize" => None,
            _ => return Err(refusal(number, line, "is not one of Memcheck's kinds of error")),
        };
        let mut steps = Vec::new();
        while let (number, line) = next()?
            && line != "}"
        {
            let (key, set) = line.split_once(':').unwrap_or_default();
            if let Some(Kind::Leak { .. }) = kind
                && key.trim().eq_ignore_ascii_case("match-leak-kinds")
            {
                let problem =
                    "should list definite, indirect, possible or reachable, or all or none";
                kind = Some(Kind::of_leaks(set).ok_or_else(|| refusal(number, line, problem))?);
            } else if kind.is_some() {
                let problem = "should start with fun:, obj: or src:, or be ...";
                steps.push(Step::parse(line).ok_or_else(|| refusal(number, line, problem))?);
            }
        }
        if kind.is_some() && steps.iter().all(|step| matches!(step, Step::AnyFrames)) {
            return Err(refusal(start, name, "needs a line with fun:, obj: or src:"));
        }
        Ok((name, kind.map(|kind| Self { kind, steps })))
    }

    pub fn subject(&self) -> Subject {
        if matches!(self.kind, Kind::Leak { .. }) { Subject::Leaks } else { Subject::Faults }
    }

    pub fn depth(&self) -> usize {
        self.steps.len()
    }

    pub fn matches(&self, finding: Finding) -> bool {
        match (&self.kind, finding) {
            (&Kind::Leak { direct, indirect }, Finding::Leak { is_direct, stack }) => {
                (if is_direct { direct } else { indirect }) && self.matches_call(stack)
            }
            (Kind::Free, Finding::Fault { kind, stacks }) => {
                BAD_FREES.contains(&kind) && self.matches_call(&stacks[0])
            }
            (Kind::Access, Finding::Fault { kind, stacks }) => {
                BAD_ACCESSES.contains(&kind) && match_start(&self.steps, &stacks[0])
            }
            _ => false,
        }
    }

    /// Matches a stack that lacks the allocator's frames, and so doesn't say which function ran.
    fn matches_call(&self, stack: &[Place]) -> bool {
        // The program's own `operator new`, which Valgrind would have replaced.
        let replaced = stack.iter().take_while(|p| p.symbols.iter().any(|s| is_allocator(s)));
        let stack = &stack[replaced.count()..];
        let skipped = self.steps.iter().take_while(|step| matches!(step, Step::AnyFrames)).count();
        // One of Valgrind's functions can call another, as `posix_memalign` does `memalign`.
        let rest = match &self.steps[skipped..] {
            [first, second, rest @ ..] if first.fits_allocator() && second.names_allocator() => {
                rest
            }
            [first, rest @ ..] if first.fits_allocator() => rest,
            _ => return skipped != 0 && match_start(&self.steps, stack),
        };
        match_start(rest, stack) || (skipped != 0 && match_start(&self.steps, stack))
    }
}

impl Kind {
    /// A block that only an interior pointer leads to is reachable here, so none is `possible`.
    fn of_leaks(set: &str) -> Option<Self> {
        let (mut direct, mut indirect) = (false, false);
        for word in set.to_ascii_lowercase().split([',', ' ', '\t']).filter(|w| !w.is_empty()) {
            match word {
                "definite" => direct = true,
                "indirect" => indirect = true,
                "all" => (direct, indirect) = (true, true),
                "possible" | "reachable" | "none" => {}
                _ => return None,
            }
        }
        Some(Self::Leak { direct, indirect })
    }
}

/// Whether the steps match the innermost frames.
fn match_start(steps: &[Step], stack: &[Place]) -> bool {
    // The numbers of frames that the steps so far can have taken, in order.
    let mut taken = vec![0];
    for step in steps {
        let Some(&least) = taken.first() else { break };
        taken = match step {
            Step::AnyFrames => (least..=stack.len()).collect(),
            _ => (taken.into_iter())
                .filter(|&at| stack.get(at).is_some_and(|place| step.matches(place)))
                .map(|at| at + 1)
                .collect(),
        };
    }
    !taken.is_empty()
}

fn is_allocator(symbol: &str) -> bool {
    ALLOCATOR.split_whitespace().any(|name| name == symbol)
        || OPERATORS.iter().any(|start| symbol.starts_with(start))
}

fn glob(pattern: &str, text: &str) -> bool {
    if pattern.contains(['*', '?']) {
        WildMatch::new(pattern).matches(text)
    } else {
        pattern == text
    }
}

/// Without its version, as in `fopen@@GLIBC_2.2.5`.
fn unversioned(symbol: &str) -> &str {
    symbol.split('@').next().unwrap_or(symbol)
}

impl Step {
    fn parse(line: &str) -> Option<Self> {
        let Some((key, value)) = line.split_once(':') else {
            return (line == "...").then_some(Self::AnyFrames);
        };
        let value = Some(value.trim()).filter(|value| !value.is_empty())?;
        Some(match &*key.trim().to_ascii_lowercase() {
            "fun" => Self::Function(unversioned(value).into()),
            "obj" => Self::Object(value.into()),
            "src" => match value.rsplit_once(':') {
                Some((file, line)) => Self::Source(file.into(), Some(line.parse().ok()?)),
                None => Self::Source(value.into(), None),
            },
            _ => return None,
        })
    }

    /// Whether it is a frame of Valgrind's allocator and no other.
    fn names_allocator(&self) -> bool {
        match self {
            Self::Function(name) => is_allocator(name),
            Self::Object(path) => path.contains("vgpreload"),
            Self::Source(file, _) => file.contains("vg_replace_malloc"),
            Self::AnyFrames => false,
        }
    }

    /// Whether it can match a frame of Valgrind's allocator.
    fn fits_allocator(&self) -> bool {
        let mut names = ALLOCATOR.split_whitespace().chain(OPERATORS);
        match self {
            _ if self.names_allocator() => true,
            Self::Function(pattern) => names.any(|name| glob(pattern, name)),
            Self::Object(pattern) | Self::Source(pattern, _) => pattern == "*",
            Self::AnyFrames => false,
        }
    }

    fn matches(&self, place: &Place) -> bool {
        match self {
            Self::AnyFrames => true,
            Self::Function(pattern) => matches_function(pattern, place),
            Self::Object(pattern) => {
                let module = place.module.as_deref().unwrap_or("???");
                // Valgrind has the path from the kernel, with no symbolic link in it.
                glob(pattern, module)
                    || fs::canonicalize(module).is_ok_and(|p| glob(pattern, &p.to_string_lossy()))
            }
            Self::Source(pattern, line) => {
                let file = place.file.as_deref().unwrap_or("???");
                line.is_none_or(|line| place.line == Some(line))
                    && [file, file.rsplit('/').next().unwrap_or(file)]
                        .iter()
                        .any(|f| glob(pattern, f))
            }
        }
    }
}

fn matches_function(pattern: &str, place: &Place) -> bool {
    let function = place.function.as_deref().unwrap_or("???");
    let is_inlined = place.symbols.is_empty();
    match pattern {
        "(below main)" => function.starts_with("__libc_start_") || function == "_start",
        "UnknownInlinedFun" => is_inlined,
        _ if place.symbols.iter().any(|symbol| glob(pattern, unversioned(symbol))) => true,
        // Valgrind names an inlined function as its declaration does, with no scope.
        _ if is_inlined && glob(&bare_name(pattern), &bare_name(function)) => true,
        _ => glob(pattern, function) || demangle(pattern) == function,
    }
}

/// `push` for `void stack<int>::push(int) const`.
fn bare_name(function: &str) -> String {
    let (mut name, mut depth) = (String::new(), 0u32);
    for c in function.chars() {
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => name.push(c),
            _ => {}
        }
    }
    let name = name.trim_end_matches([' ', '&']).trim_end_matches(" const");
    name.rsplit([':', ' ']).next().unwrap_or_default().into()
}

#[test]
fn an_entry_matches_from_the_allocator_outwards() {
    let place = |function: &str, symbol: &str, line| Place {
        function: Some(function.into()),
        symbols: symbol.split_terminator(' ').map(String::from).collect(),
        file: Some("/src/app.cc".into()),
        line: Some(line),
        module: Some("/lib/libapp.so".into()),
        offset: 1,
    };
    let stack = [
        place("int* pool<int>::take<2>(int) const", "", 1),
        place("app::load()", "_ZN3app4loadEv@@V1 alias", 2),
        place("main", "main", 3),
    ];
    let matches = |context: &str| {
        let lines = ["name", "Memcheck:Leak"].into_iter().chain(context.split(' ')).chain(["}"]);
        let (_, entry) = Entry::parse(0, &mut lines.enumerate()).unwrap();
        entry.unwrap().matches(Finding::Leak { is_direct: true, stack: &stack })
    };
    for context in [
        "fun:malloc fun:take<2> fun:_ZN3app4loadEv fun:main",
        "fun:memalign fun:posix_memalign fun:take fun:alias@V2",
        "match-leak-kinds:possible,definite fun:*alloc ... fun:_ZN3app*",
        "... fun:main ...",
        "... fun:_Znwm obj:*/libapp.so src:app.cc:2",
        "obj:/usr/lib/vgpreload_memcheck.so fun:* obj:* src:app.?c",
    ] {
        assert!(matches(context), "{context}");
    }
    for context in [
        "fun:main",
        "fun:take",
        "fun:malloc fun:main",
        "fun:malloc ... fun:mai",
        "fun:malloc ... fun:main fun:*",
        "fun:* fun:* fun:main",
        "match-leak-kinds:indirect ... fun:main",
        "... src:app.cc:4",
    ] {
        assert!(!matches(context), "{context}");
    }
}
