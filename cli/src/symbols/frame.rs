//! Frames as the library writes them, and the footer of a report, which says what builds they are in.

use std::collections::HashMap;
use std::time::Duration;

/// What tells the file that was loaded from others at its path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Build {
    /// The report or trace doesn't say.
    #[default]
    Unknown,
    /// The build id, in lower-case hexadecimal.
    Id(String),
    /// It has no build id, and was loaded by this time since the Unix epoch.
    LoadedBy(Duration),
}

impl Build {
    pub fn of(id: &[u8]) -> Self {
        Self::Id(id.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// A frame as the library reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: Option<String>,
    /// The address itself when there is no module.
    pub offset: u64,
    /// The exported function, and how far into it the frame is.
    pub symbol: Option<(String, u64)>,
    /// For a frame that was parsed, [`Footer::identify`] sets this.
    pub build: Build,
}

impl Frame {
    /// Parses `#N MODULE+0xOFFSET (SYMBOL+0xN)`, where the path may hold any of that punctuation.
    pub fn parse(line: &str) -> Option<Self> {
        let (index, rest) = line.trim().strip_prefix('#')?.split_once(' ')?;
        index.parse::<u32>().ok()?;
        let (place, symbol) = match rest.strip_suffix(')').and_then(|r| r.rsplit_once(" (")) {
            Some((place, symbol)) => (place, Some(name_and_offset(symbol)?)),
            None => (rest, None),
        };
        let (module, offset) = match name_and_offset(place) {
            Some((module, offset)) => (Some(module), offset),
            None => (None, u64::from_str_radix(place.strip_prefix("0x")?, 16).ok()?),
        };
        Some(Self { module, offset, symbol, build: Build::Unknown })
    }
}

fn name_and_offset(text: &str) -> Option<(String, u64)> {
    let (name, offset) = text.rsplit_once("+0x")?;
    Some((unescape(name), u64::from_str_radix(offset, 16).ok()?))
}

/// Undoes the library's escapes, but for `\xNN`, which may stand for bytes that are no text.
pub fn unescape(text: &str) -> String {
    let parts = text.split("\\\\").map(|part| part.replace("\\\"", "\"").replace("\\n", "\n"));
    parts.collect::<Vec<_>>().join("\\")
}

/// The last lines of a report.
#[derive(Clone, Default)]
pub struct Footer {
    builds: HashMap<String, Build>,
    /// The program's path, and the time as RFC 3339 writes it. They are on the very last line.
    pub origin: Option<(String, String)>,
}

impl Footer {
    /// The footer among the lines of one report. Older versions wrote none.
    pub fn of<'a>(lines: impl IntoIterator<Item = &'a str>) -> Self {
        let mut footer = Self::default();
        lines.into_iter().for_each(|line| _ = footer.take_line(line));
        footer
    }

    /// Whether this is the line that tells how to resolve frames.
    pub fn is_advice(line: &str) -> bool {
        line.trim() == "for functions and lines, pass this to `slimguard symbolize`"
    }

    /// Returns whether the line is part of a footer.
    pub fn take_line(&mut self, line: &str) -> bool {
        let line = line.trim();
        if let Some((path, build)) = line.strip_prefix("module ").and_then(path_and_build) {
            // A path comes again if it was loaded twice, and the earliest time is the first.
            self.builds.entry(unescape(path)).or_insert(build);
        } else if let Some((program, time)) =
            line.strip_prefix("program \"").and_then(|rest| rest.rsplit_once("\", time "))
        {
            self.origin = Some((unescape(program), time.into()));
        } else {
            return Self::is_advice(line);
        }
        true
    }

    /// Tells a frame of this report which build it is in.
    pub fn identify(&self, frame: &mut Frame) {
        if let Some(build) = frame.module.as_ref().and_then(|path| self.builds.get(path)) {
            frame.build = build.clone();
        }
    }
}

fn path_and_build(text: &str) -> Option<(&str, Build)> {
    let (rest, value) = text.rsplit_once(' ')?;
    if let Some(path) = rest.strip_suffix(", build id") {
        let is_id = value.bytes().all(|byte| byte.is_ascii_hexdigit());
        return is_id.then(|| (path, Build::Id(value.to_ascii_lowercase())));
    }
    let path = rest.strip_suffix(", no build id, loaded by Unix time")?;
    Some((path, Build::LoadedBy(Duration::try_from_secs_f64(value.parse().ok()?).ok()?)))
}

#[test]
fn a_path_may_hold_any_punctuation() {
    let mut frame = Frame::parse(r#"  #3 /a (b)+0x1, \"c\\n+0x2f (main+0x4)"#).unwrap();
    Footer::of([r#"    module /a (b)+0x1, \"c\\n, build id 0aff"#]).identify(&mut frame);
    let (module, symbol) = (Some(r#"/a (b)+0x1, "c\n"#.into()), Some(("main".into(), 4)));
    assert_eq!(frame, Frame { module, offset: 0x2f, symbol, build: Build::of(&[10, 255]) });
}
