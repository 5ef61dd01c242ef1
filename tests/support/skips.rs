//! Tests that can't run here say so, in a line that `.ci/run` looks for.

/// Says why a test checks nothing here. It bypasses the capture of output, so that it is seen.
pub fn skip(reason: &str) {
    use std::io::Write;
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether `program` is on the `PATH`. If it is not, says that the test is skipped.
pub fn installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !found {
        skip(&format!("{program} is not installed"));
    }
    found
}
