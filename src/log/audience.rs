//! Who may learn addresses from a message.
//!
//! They would undo address-space randomisation. A daemon may close descriptor 2 and reuse it for a client's
//! socket, and the caller of a set-uid program has less privilege than the program.

use crate::os::file::Descriptor;
use crate::os::{environment, sandbox};
use crate::sys::SetOnce;

/// What standard error was at start-up.
static FIRST: SetOnce<u64> = SetOnce::new();

pub(crate) fn remember_standard_error() {
    if let Ok(fingerprint) = Descriptor::STANDARD_ERROR.fingerprint() {
        FIRST.set(fingerprint);
    }
}

/// Whether whoever reads standard error now may learn addresses. In a sandbox that is unknown, since a
/// report must get through one that allows only `write`.
pub(super) fn trusts_standard_error() -> bool {
    let file = Descriptor::STANDARD_ERROR;
    let is_first = || file.fingerprint().is_ok_and(|now| FIRST.get() == Some(&now));
    let is_no_new_socket = || !file.may_be_socket() || file.is_socket() == Ok(false) || is_first();
    !environment::is_secure() && sandbox::allows(&[]) && is_no_new_socket()
}

/// Takes the digits out of each `0x` number of a text, but for offsets, which follow a `+`.
#[derive(Default)]
pub(super) struct Censor {
    /// The last three bytes that it let through.
    seen: [u8; 3],
    is_in_address: bool,
}

impl Censor {
    /// What takes the place of the next byte.
    pub(super) fn pass(&mut self, byte: u8) -> Option<u8> {
        let starts_address = self.seen[0] != b'+' && self.seen[1..] == *b"0x";
        self.is_in_address = byte.is_ascii_hexdigit() && (starts_address || self.is_in_address);
        let shown = match self.is_in_address {
            true if !starts_address => return None,
            true => b'?',
            false => byte,
        };
        self.seen = [self.seen[1], self.seen[2], shown];
        Some(shown)
    }
}

#[test]
fn addresses_go_and_offsets_stay() {
    let mut censor = Censor::default();
    let text = "0x7f12ab, block of 10 bytes\n#0 app+0x1a2b (f+0x9)\n#1 0xdead\n0x";
    let shown: std::vec::Vec<_> = text.bytes().filter_map(|byte| censor.pass(byte)).collect();
    assert_eq!(shown, b"0x?, block of 10 bytes\n#0 app+0x1a2b (f+0x9)\n#1 0x?\n0x");
}
