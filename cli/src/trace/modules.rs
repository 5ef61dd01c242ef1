//! From the addresses in a trace's stacks to frames in modules.

use std::time::Duration;

use super::reader::Module;
use crate::symbols::{Build, Frame};

/// The modules that are in force at one point of a trace.
#[derive(Default)]
pub struct Modules(Vec<Module>);

impl Modules {
    pub fn add(&mut self, new: Module) {
        self.0.retain(|old| old.end <= new.start || new.end <= old.start);
        if !new.path.is_empty() {
            self.0.push(new);
        }
    }

    /// The frames of the stack record that was just read.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Frame> {
        let locate = |&address: &u64| {
            let Some(module) = self.0.iter().find(|m| (m.start..m.end).contains(&address)) else {
                return Frame { offset: address, ..Frame::default() };
            };
            let build = match &module.build {
                None => Build::Unknown,
                Some(build) if build.id.is_empty() => {
                    Build::LoadedBy(Duration::from_millis(build.seen))
                }
                Some(build) => Build::of(&build.id),
            };
            let (offset, module) = (address.wrapping_sub(module.bias), Some(module.path.clone()));
            Frame { module, offset, symbol: None, build }
        };
        addresses.iter().map(locate).collect()
    }
}
