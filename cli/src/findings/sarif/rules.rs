//! What a code-scanning service shows about each kind of finding.

use serde_json::{Value, json};

use super::message;

/// Each rule's id, its number in the Common Weakness Enumeration, what it means, and what to do.
const RULES: [(&str, u32, &str, &str); 12] = [
    (
        "overflow",
        122,
        "The program read or wrote past the end of a heap block.",
        "Compare the length of the access with the size that was allocated; a string needs a byte for its NUL. If a free or the exit found the damage, run `slimguard check --exact` to stop at the write.",
    ),
    (
        "underflow",
        124,
        "The program read or wrote before the start of a heap block.",
        "Look for a negative index, or a pointer that was moved back too far. If a free or the exit found the damage, run `slimguard check --guard before` to stop at the write.",
    ),
    (
        "guard-page-hit",
        119,
        "An instruction read or wrote the guard page beside a heap block.",
        "Compare the index or the bound of the loop at this line with the size that was allocated.",
    ),
    (
        "use-after-free",
        416,
        "The program read or wrote a heap block that it had freed.",
        "Free the block after its last use, or drop the pointers to it. A realloc frees the old block too.",
    ),
    (
        "write-after-free",
        416,
        "A heap block changed after it was freed. The write itself was not seen.",
        "Look for pointers to the block that outlive its free. `slimguard check` stops at the write while the block is guarded.",
    ),
    (
        "double-free",
        415,
        "The program freed a heap block that it had already freed.",
        "Give the block one owner, and clear that owner's pointer at the first free.",
    ),
    (
        "invalid-free",
        590,
        "The program freed an address that is not the start of a heap block.",
        "Pass the very pointer that the allocator returned. Variables on the stack, globals and literals are never freed.",
    ),
    (
        "invalid-realloc",
        763,
        "The program called realloc with an address that is not the start of a live heap block.",
        "Pass the pointer that the last malloc or realloc of this block returned.",
    ),
    (
        "wrong-size",
        762,
        "A sized free or delete gave another size than the block has.",
        "In C++ this is often a delete through a base class that has no virtual destructor.",
    ),
    (
        "wrong-family",
        762,
        "A heap block was freed by a function that doesn't match the one that allocated it.",
        "Pair malloc with free, new with delete, and new of an array with delete of an array.",
    ),
    (
        "destroyed-heap",
        416,
        "The program used a block or the handle of a named heap after destroying or resetting that heap.",
        "End the heap only after the last use of its blocks.",
    ),
    (
        "leak",
        401,
        "No pointer led to a heap block when the program ended, so it could never be freed.",
        "Free the block on every path, those of errors too, before its last pointer is overwritten or goes out of scope.",
    ),
];

pub fn describe(id: &str) -> Value {
    let unknown = (id, 119, "The program misused the heap.", "The result's message says how.");
    let (_, weakness, meaning, help) =
        RULES.into_iter().find(|rule| rule.0 == id).unwrap_or(unknown);
    let tags = ["security".into(), format!("external/cwe/cwe-{weakness}")];
    json!({
        "id": id,
        "shortDescription": message(&format!("Heap memory: {}", id.replace('-', " "))),
        "fullDescription": message(meaning),
        "help": message(help),
        "defaultConfiguration": { "level": "error" },
        "properties": { "tags": tags, "precision": if id == "leak" { "high" } else { "very-high" } },
    })
}
