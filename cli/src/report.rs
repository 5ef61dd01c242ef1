//! The library's reports of faults and leaks, read back from their text.

use crate::symbols::{Footer, Frame, unescape};
use crate::text;

pub const LEAKS_START: &str = "slimguard: leak report (pid ";
pub const LEAKS_END: &str = "slimguard: end of leak report";
/// How the line begins with which the library stops writing reports of faults.
pub const WITHHOLDING: &str = "slimguard: too many faults";
/// How the line begins with which it stops writing reports of one fault.
pub const REPEATING: &str = "slimguard: a fault has reached repeat_limit";

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    /// Parses the start of `24 bytes in 2 blocks`.
    fn parse(text: &str) -> Option<Self> {
        match text.split_whitespace().take(4).collect::<Vec<_>>()[..] {
            [bytes, "byte" | "bytes", "in", blocks] => {
                Some(Self { bytes: bytes.parse().ok()?, blocks: blocks.parse().ok()? })
            }
            _ => None,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }

    pub fn subtract(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.blocks = self.blocks.saturating_sub(other.blocks);
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}", text::count(self.bytes, "byte"), text::count(self.blocks, "block"))
    }
}

/// The process that wrote a report.
#[derive(Clone, Default)]
pub struct Process {
    pub pid: i32,
    /// Empty if the report doesn't say.
    pub command: Vec<String>,
}

impl Process {
    fn of(pid: &str, lines: &[String]) -> Option<Self> {
        let words = lines.iter().find_map(|line| line.strip_prefix("    command: \""));
        let mut command = Vec::new();
        let mut rest = words.unwrap_or_default();
        while let Some(end) = closing_quote(rest) {
            command.push(unescape(&rest[..end]));
            rest = rest[end..].strip_prefix("\" \"").unwrap_or_default();
        }
        Some(Self { pid: pid.parse().ok()?, command })
    }
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    })
}

fn frame(line: &str, footer: &Footer) -> Option<Frame> {
    let mut frame = Frame::parse(line)?;
    footer.identify(&mut frame);
    Some(frame)
}

/// One process's leak report.
#[derive(Default)]
pub struct LeakReport {
    pub process: Process,
    /// Which of the process's requests by signal it answers. The report at exit has none.
    pub request: Option<u32>,
    pub lost: Amount,
    pub reachable: Amount,
    pub groups: Vec<Group>,
    /// The patterns that the program itself has for its leaks.
    pub suppressions: Vec<String>,
    pub complete: bool,
}

/// The lost blocks that one stack allocated.
pub struct Group {
    pub amount: Amount,
    pub frames: Vec<Frame>,
    /// Parts of the amount, each with the index of the group whose directly lost blocks lead to it.
    pub indirect: Vec<(Amount, usize)>,
}

impl LeakReport {
    pub fn parse(lines: &[String]) -> Option<Self> {
        let pid = lines.first()?.strip_prefix(LEAKS_START)?.strip_suffix(')')?;
        let mut report = Self { process: Process::of(pid, lines)?, ..Self::default() };
        let footer = Footer::of(lines.iter().map(String::as_str));
        lines.iter().for_each(|line| _ = report.take_line(line, &footer));
        // A report that was cut short may refer to groups that are missing.
        let count = report.groups.len();
        report.groups.iter_mut().for_each(|group| group.indirect.retain(|part| part.1 < count));
        Some(report)
    }

    fn take_line(&mut self, line: &str, footer: &Footer) -> Option<()> {
        if line.starts_with(LEAKS_END) {
            self.complete = true;
        } else if let Some(total) = line.strip_prefix("    lost: ") {
            self.lost = Amount::parse(total)?;
        } else if let Some(total) = line.strip_prefix("    still reachable: ") {
            self.reachable = Amount::parse(total)?;
        } else if let Some(number) = line.strip_prefix("    request: ") {
            self.request = number.parse().ok();
        } else if let Some(pattern) = line.strip_prefix("    suppression: ") {
            self.suppressions.push(unescape(pattern));
        } else if let Some(part) = line.strip_prefix("      indirect: ") {
            let number: usize = part.rsplit(' ').next()?.parse().ok()?;
            self.groups.last_mut()?.indirect.push((Amount::parse(part)?, number.checked_sub(1)?));
        } else if let Some(amount) = Amount::parse(line) {
            self.groups.push(Group { amount, frames: Vec::new(), indirect: Vec::new() });
        } else {
            self.groups.last_mut()?.frames.push(frame(line, footer)?);
        }
        Some(())
    }
}

#[derive(Default)]
pub struct FaultReport {
    pub kind: String,
    pub process: Process,
    pub thread: Option<i32>,
    pub time: Option<String>,
    pub block: Block,
    /// The sentence that says what happened.
    pub description: String,
    /// The function that found the fault, or `SIGSEGV`.
    pub detected_in: String,
    /// Where it was detected, where the block was allocated, and where it was freed.
    pub stacks: [Vec<Frame>; 3],
}

#[derive(Default)]
pub struct Block {
    pub address: Option<String>,
    pub size: Option<u64>,
    pub offset: Option<i64>,
    pub heap: Option<String>,
}

impl FaultReport {
    /// Which of the stacks to blame. Damage may be found by any later call, or at exit, so it is put
    /// down to where its block was allocated.
    pub fn blamed(&self) -> usize {
        let is_far = self.detected_in == "a heap check"
            || self.kind == "write after free"
            || self.description.ends_with("a neighboring block");
        usize::from(is_far && !self.stacks[1].is_empty())
    }

    /// Any message with the heading of a fault is one, however little else of it can be read.
    pub fn parse(lines: &[String]) -> Option<Self> {
        let (kind, ids) = lines.first()?.strip_prefix("slimguard: ")?.split_once(" (pid ")?;
        let (pid, thread) = ids.strip_suffix(')')?.split_once(", thread ")?;
        let footer = Footer::of(lines.iter().map(String::as_str));
        let line = |index: usize| lines.get(index).map_or("", |line| line.trim());
        let mut report = Self {
            kind: kind.into(),
            process: Process::of(pid, lines)?,
            thread: thread.parse().ok(),
            time: footer.origin.clone().map(|(_, time)| time),
            block: Block::parse(line(1)),
            description: line(2).into(),
            ..Self::default()
        };
        let mut stack = 0;
        for line in lines.iter().map(|line| line.trim()) {
            let detector = line.strip_prefix("detected in ").or(line.strip_prefix("detected by "));
            match (line, detector) {
                (_, Some(rest)) => report.detected_in = rest.split(',').next()?.into(),
                ("allocated at:", _) => stack = 1,
                ("freed at:", _) => stack = 2,
                _ => report.stacks[stack].extend(frame(line, &footer)),
            }
        }
        Some(report)
    }
}

impl Block {
    /// Parses `address 0x10, block of 24 bytes, offset 24, heap "name"`, or its start.
    fn parse(line: &str) -> Self {
        let (figures, heap) = line.split_once(", heap \"").unwrap_or((line, ""));
        let after =
            |name| figures.split(", ").find_map(|f| f.strip_prefix(name)?.split(' ').next());
        Self {
            address: after("address ").map(str::to_owned),
            size: after("block of ").and_then(|size| size.parse().ok()),
            offset: after("offset ").and_then(|offset| offset.parse().ok()),
            heap: heap.strip_suffix('"').map(unescape),
        }
    }
}

#[test]
fn names_and_arguments_may_hold_any_punctuation() {
    let text = r#"slimguard: underflow (pid 7, thread 8)
    address 0x10, block of 1 byte, offset -2, heap ", offset 3, heap \"x"
    something wrote before the start of the block
    detected in operator delete[], called from:
      #0 0x1234
    freed at:
      #0 /a+0x1
    command: "./a" "" "b\" \"c\\" "d e""#;
    let report = FaultReport::parse(&Vec::from_iter(text.lines().map(String::from))).unwrap();
    assert_eq!(report.process.command, ["./a", "", r#"b" "c\"#, "d e"]);
    assert_eq!((report.block.size, report.block.offset), (Some(1), Some(-2)));
    assert_eq!(report.block.heap.unwrap(), r#", offset 3, heap "x"#);
    assert_eq!(report.detected_in, "operator delete[]");
    assert_eq!(report.stacks.map(|stack| stack.len()), [1, 0, 1]);
}
