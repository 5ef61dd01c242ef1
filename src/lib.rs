//! A hardened heap allocator for 64-bit Linux.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!(
    "slimguard supports 64-bit Linux only; its README shows how to select it with `cfg`"
);

#[cfg(test)]
extern crate std;

// Floor 1. A module imports only from its own floor and those below.
mod call;
mod fault;
mod options;
#[expect(unsafe_code, reason = "owns every system call, thread-local storage and the lock")]
mod os;
#[expect(unsafe_code, reason = "reads the stack and the unwind tables")]
mod stack;
mod sync;
mod text;

pub use fault::{FaultKind, FaultReport, fault_count, set_fault_callback};
pub use options::{OnFault, OptionError, Options, Preset};
