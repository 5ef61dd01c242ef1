//! The options parser: any text gives options in range that read back the same, or one line.
#![no_main]

use slimguard::Options;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    match Options::new().parse(&text) {
        Ok(options) => check(options, &text),
        Err(error) => {
            let message = error.to_string();
            assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
        }
    }
});

fn check(options: Options, text: &str) {
    assert_eq!(options.parse(text), Ok(options), "applying the text twice differs from once");
    // A builder panics at a value that is out of range.
    let rebuilt = options
        .with_entropy(options.entropy())
        .with_guard_interval(options.guard_interval())
        .with_overprovision(options.overprovision())
        .with_large_threshold(options.large_threshold())
        .with_arenas(options.arenas())
        .with_stack_depth(options.stack_depth())
        .with_stats_signal(options.stats_signal());
    assert_eq!(rebuilt, options);

    let written = options.to_string();
    assert!(!written.contains(char::is_control), "{written:?}");
    // Unusual bytes in a path are written as escapes, which are for people to read.
    if !written.contains('\\') {
        assert_eq!(Options::new().parse(&written), Ok(options), "{written}");
    }
}
