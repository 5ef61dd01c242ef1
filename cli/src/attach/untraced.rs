//! Stands for `tracing` on other processors than x86-64.

use anyhow::{Result, bail};

use super::process::{Allocator, Process, status};

#[derive(Default)]
pub struct Waker {}

impl Waker {
    pub fn wake(&mut self, _: &Process, _: &Allocator) -> Result<()> {
        bail!("an idle process can be woken only on x86-64")
    }
}

pub fn check_filters(process: &Process) -> Result<()> {
    if status(&process.folder, "Seccomp").is_some_and(|mode| mode != "0") {
        bail!(
            "pid {} has a seccomp filter, which can be checked only on x86-64; `slimguard stats` still works",
            process.pid
        );
    }
    Ok(())
}
