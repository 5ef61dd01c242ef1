//! Comparisons with the release's output, which allow for additions.
#![allow(dead_code, reason = "each test binary uses its own part")]

use serde_json::Value;

/// Every value in `json` that is no object or array, with its JSON pointer.
pub fn leaves(json: &Value) -> Vec<(String, &Value)> {
    let children: Vec<(String, &Value)> = match json {
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        leaf => return vec![(String::new(), leaf)],
    };
    let mut all = Vec::new();
    for (step, child) in children {
        all.extend(leaves(child).into_iter().map(|(rest, leaf)| (format!("/{step}{rest}"), leaf)));
    }
    all
}

/// Asserts that the lines of `released` occur in `current`, in order. A line may have gained words.
#[track_caller]
pub fn assert_lines_kept(released: &str, current: &str) {
    let mut rest = current.lines();
    for line in released.lines() {
        let kept = rest.any(|candidate| {
            let mut words = candidate.split_whitespace();
            line.split_whitespace().all(|word| words.any(|other| other == word))
        });
        assert!(kept, "{line:?} is missing from:\n{current}");
    }
}

/// Asserts that `current` has every value of `released`, in the same place.
#[track_caller]
pub fn assert_values_kept(released: &str, current: &Value) {
    for (path, value) in leaves(&serde_json::from_str(released).unwrap()) {
        assert_eq!(current.pointer(&path), Some(value), "{path}");
    }
}
