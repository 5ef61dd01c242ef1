//! Frames, and the lines at the end of a report that say which builds they are in.

use core::fmt::{self, Display, Formatter, Write};

use crate::inspect::stack::{KnownModule, Location, ModuleSet};
use crate::loader::module;
use crate::log::Escaped;
use crate::os::identity::Time;

/// One line for each frame.
pub(crate) fn write_frames(
    out: &mut dyn Write,
    frames: impl Iterator<Item = Location>,
) -> fmt::Result {
    frames.enumerate().try_for_each(|(index, frame)| write_frame(out, index, frame))
}

fn write_frame(out: &mut dyn Write, index: usize, frame: Location) -> fmt::Result {
    match frame.module {
        Some(module) => write!(out, "      #{index} {}+{:#x}", FrameName(module), frame.offset()),
        None => write!(out, "      #{index} {:#x}", frame.instruction),
    }?;
    let symbol = frame.with_symbol(|name, into| write!(out, " ({}+{into:#x})", Escaped(name)));
    symbol.unwrap_or(Ok(()))?;
    writeln!(out)
}

/// A module's path, marked if that has led to another build since. So within a report a name
/// stands for one build, and a tool that ignores build ids finds no file rather than a wrong one.
struct FrameName(&'static KnownModule);

impl Display for FrameName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Escaped(self.0.path).fmt(f)?;
        if self.0.is_superseded() { write!(f, "[replaced:{}]", self.0.id.number()) } else { Ok(()) }
    }
}

/// The last lines of a report: the build of each module that its frames are in, the program and
/// the time.
pub(crate) struct Footer {
    modules: ModuleSet,
    time: Time,
}

impl Footer {
    pub(crate) fn new() -> Self {
        Self::at(Time::now())
    }

    pub(super) fn at(time: Time) -> Self {
        Self { modules: ModuleSet::new(), time }
    }

    pub(crate) fn add(&mut self, frames: impl Iterator<Item = Location>) {
        frames.filter_map(|frame| frame.module).for_each(|module| self.modules.insert(module));
    }
}

impl Display for Footer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for module in self.modules.iter() {
            write!(f, "    module {}, ", FrameName(module))?;
            if module.build_id.is_empty() {
                let (seconds, milliseconds) = (module.seen.0 / 1000, module.seen.0 % 1000);
                write!(f, "no build id, loaded by Unix time {seconds}.{milliseconds:03}")?;
            } else {
                f.write_str("build id ")?;
                module.build_id.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            }
            writeln!(f)?;
        }
        if self.modules.iter().next().is_some() {
            writeln!(f, "    for functions and lines, pass this to `slimguard symbolize`")?;
        }
        writeln!(f, "    program \"{}\", time {}", Escaped(module::executable()), self.time)
    }
}
