//! The entries of Valgrind's suppression files, as its manual describes them, and those for the tool `slimguard`.

use std::fs;

use anyhow::Result;
use wildmatch::WildMatch;

use super::{Finding, Subject, refusal, system};
use crate::symbols::{Place, demangle, without_suffix};

/// The faults that Memcheck calls `Free`, and those that it calls `Addr1` to `Addr32`.
const BAD_FREES: [&str; 5] =
    ["double free", "invalid free", "invalid realloc", "wrong size", "wrong family"];
const BAD_ACCESSES: [&str; 4] = ["use after free", "guard page hit", "overflow", "underflow"];
/// The other kinds that an entry of ours can name.
const OTHER_KINDS: [&str; 3] = ["leak", "write after free", "destroyed heap"];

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
    Leak {
        direct: bool,
        indirect: bool,
    },
    Free,
    Access,
    /// Findings of exactly this kind, by their frames outside the run-times.
    Own(String),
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
        let is_for = |name| tools.split(',').any(|tool| tool.trim().eq_ignore_ascii_case(name));
        let kind = kind.trim().to_ascii_lowercase();
        let mut kind = match kind.trim_end_matches(|c: char| c.is_ascii_digit()) {
            _ if is_for("slimguard") => Some(Kind::own(&kind).ok_or_else(|| {
                refusal(number, line, "is not one of slimguard's kinds of finding")
            })?),
            _ if !is_for("memcheck") => None,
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
        if !matches!(kind, None | Some(Kind::Own(_)))
            && steps.iter().all(|step| matches!(step, Step::AnyFrames))
        {
            return Err(refusal(start, name, "needs a line with fun:, obj: or src:"));
        }
        Ok((name, kind.map(|kind| Self { kind, steps })))
    }

    pub fn subject(&self) -> Subject {
        match &self.kind {
            Kind::Leak { .. } => Subject::Leaks,
            Kind::Own(kind) if kind == "leak" => Subject::Leaks,
            _ => Subject::Faults,
        }
    }

    pub fn depth(&self) -> usize {
        self.steps.len()
    }

    pub fn matches(&self, finding: Finding) -> bool {
        match (&self.kind, finding) {
            (&Kind::Leak { direct, indirect }, Finding::Leak { is_direct, stack }) => {
                (if is_direct { direct } else { indirect }) && self.matches_call(stack)
            }
            (Kind::Free, Finding::Fault { report, stacks }) => {
                BAD_FREES.contains(&&*report.kind) && self.matches_call(&stacks[0])
            }
            (Kind::Access, Finding::Fault { report, stacks }) => {
                BAD_ACCESSES.contains(&&*report.kind)
                    && self.matches_access(&report.detected_in, &report.description, &stacks[0])
            }
            (Kind::Own(kind), Finding::Leak { is_direct, stack }) => {
                kind == "leak" && is_direct && self.matches_own(stack)
            }
            (Kind::Own(kind), Finding::Fault { report, stacks }) => {
                *kind == report.kind && self.matches_own(&stacks[report.blamed()])
            }
            _ => false,
        }
    }

    /// An entry with no steps is for findings whose stack is unknown.
    fn matches_own(&self, stack: &[Place]) -> bool {
        let own = Vec::from_iter(Place::own(stack).into_iter().cloned());
        self.steps.is_empty() == own.is_empty() && match_start(&self.steps, &own)
    }

    /// A checked call is stopped before it starts, while Valgrind has its frame, and those of what it calls.
    fn matches_access(&self, detected_in: &str, description: &str, stack: &[Place]) -> bool {
        if !description.starts_with(&format!("{detected_in} would ")) {
            return detected_in == "SIGSEGV" && match_start(&self.steps, stack);
        }
        // Valgrind has one function for both copies, and knows most by several names.
        let plain = |name: &str| {
            name.trim_start_matches('_')
                .trim_end_matches("_chk")
                .replace("memmove", "memcpy")
                .replace("bcmp", "memcmp")
        };
        let is_call = |step: &Step| matches!(step, Step::Function(name) if glob(name, detected_in) || plain(name).contains(&plain(detected_in)));
        let mut calls = self.steps.iter().enumerate().filter(|(_, step)| is_call(step));
        match_start(&self.steps, stack)
            || calls.any(|(at, _)| match_start(&self.steps[at + 1..], stack))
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
    fn own(name: &str) -> Option<Self> {
        let name = name.replace(['-', '_'], " ");
        [&BAD_FREES[..], &BAD_ACCESSES, &OTHER_KINDS]
            .concat()
            .contains(&&*name)
            .then_some(Self::Own(name))
    }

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
            _ => taken.into_iter().flat_map(|at| step.ends(stack, at)).collect(),
        };
        taken.sort_unstable();
        taken.dedup();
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

    /// The numbers of frames that can be taken after this step, if `at` were before it.
    fn ends(&self, stack: &[Place], at: usize) -> std::ops::Range<usize> {
        let fits = |&at: &usize| {
            at < stack.len()
                && (self.matches(&stack[at])
                    || matches!(self, Self::Function(name) if system::may_be(without_suffix(name), stack, at)))
        };
        match self {
            // Builds of the loader differ in what they inline, so one of its functions may have more frames or fewer.
            Self::Function(name) if system::is_loading(name) => {
                let is_repeat = at.checked_sub(1).is_some_and(|before| fits(&before));
                at + usize::from(!is_repeat)..at + 1 + (at..).take_while(fits).count()
            }
            Self::Object(path)
                if path == "*"
                    && at == stack.len()
                    && stack.last().is_some_and(system::in_loader) =>
            {
                at..at + 1
            }
            _ => at + 1..at + 1 + usize::from(fits(&at)),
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
        _ => {
            glob(without_suffix(pattern), without_suffix(function)) || demangle(pattern) == function
        }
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

#[cfg(test)]
mod tests;
