//! Encodes the profile format of `docs/profiling.md`.

use super::reader::{EMPTY_CHECKSUM, Profile, Stack, checksum};

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

impl Profile {
    pub fn text(&self) -> String {
        let Self { pid, others, started, time, interval, lost, .. } = self;
        let mut text = format!(
            "slimguard profile 1\npid {pid}\nstarted {started}\ntime {time}\ninterval {interval}\nlost {lost}\n"
        );
        text += &format!("others {others}\nprogram {}\n", quoted(&self.program));
        for (number, module) in &self.modules {
            let id = module.build_id.as_deref().filter(|id| !id.is_empty()).unwrap_or("-");
            text += &format!(
                "module {number} {} {id} {}\n",
                module.seen.unwrap_or(0),
                quoted(&module.path)
            );
        }
        for Stack { live, peak, allocated, frames } in &self.stacks {
            let amounts = [live, peak, allocated]
                .map(|amount| format!(" {} {}", amount.bytes, amount.blocks));
            let frames = frames.iter().map(|(module, offset)| format!(" {module}+{offset:x}"));
            text += &format!("stack{}\n", String::from_iter(amounts.into_iter().chain(frames)));
        }
        format!("{text}end {:016x}\n", checksum(EMPTY_CHECKSUM, &text))
    }
}
