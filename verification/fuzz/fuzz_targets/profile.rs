//! The profile reader: any file gives an error, or a profile whose frames have their modules.
#![no_main]

#[path = "../../../cli/src/profile/reader.rs"]
#[expect(dead_code, reason = "blocks are not counted here")]
mod reader;

use std::io::BufReader;

use reader::{EMPTY_CHECKSUM, Profile, checksum};

/// So that the fuzzer need not find each kind of line from nothing.
const STARTS: [&str; 4] = ["", "module 2 0 - \"", "module 2 0 ", "stack 1 2 3 4 5 6 "];

fn read(file: &[u8]) -> Result<Profile, String> {
    let [whole, trickled] = [1 << 16, 1].map(|buffer| {
        Profile::read(BufReader::with_capacity(buffer, file)).map_err(|error| error.to_string())
    });
    assert_eq!(whole, trickled);
    if let Ok(profile) = &whole {
        let mut frames = profile.stacks.iter().flat_map(|stack| &stack.frames);
        assert!(frames.all(|(module, _)| *module == 0 || profile.modules.contains_key(module)));
    }
    whole
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = read(input);
    for start in STARTS {
        let lines = String::from_utf8_lossy(input);
        let text = format!("slimguard profile 1\nmodule 1 0 - \"a\"\n{start}{lines}\n");
        let file = format!("{text}end {:016x}\n", checksum(EMPTY_CHECKSUM, &text));
        if let Ok(profile) = read(file.as_bytes()) {
            assert_eq!(read(file.replace('\n', "\r\n").as_bytes()), Ok(profile));
            assert!(read(&file.as_bytes()[..file.len() * 3 / 4]).is_err(), "a cut file was read");
        }
    }
});
