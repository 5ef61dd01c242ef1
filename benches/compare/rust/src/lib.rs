//! The Rust programs of the comparison.

use serde_json::{Value, json};
use std::{collections::BTreeMap, hint::black_box, io};

/// Runs the program that the first argument names.
pub fn run() -> io::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("nodes") => nodes(),
        Some("json") => documents()?,
        Some("pairs") => pairs()?,
        Some("owner") => owner(),
        _ => return Err(io::Error::other("expected nodes, json, pairs or owner")),
    }
    Ok(())
}

/// Spreads consecutive numbers over the whole range.
fn scatter(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// An expression tree, of 32 bytes a node.
struct Expression {
    operator: u64,
    constant: u64,
    operands: [Option<Box<Expression>>; 2],
}

impl Expression {
    fn grow(seed: u64, depth: u32) -> Box<Self> {
        let operand = |side| (depth > 0).then(|| Self::grow(scatter(seed ^ side), depth - 1));
        Box::new(Self { operator: seed >> 63, constant: seed, operands: [1, 2].map(operand) })
    }

    fn value(&self) -> u64 {
        self.operands.iter().flatten().fold(self.constant, |value, operand| match self.operator {
            0 => value.wrapping_add(operand.value()),
            _ => value ^ operand.value(),
        })
    }
}

/// Keeps a million small nodes, and replaces them a tree at a time.
fn nodes() {
    let mut forest: Vec<_> = (0..2000).map(|seed| Expression::grow(seed, 8)).collect();
    let mut sum = 0;
    for seed in 0..4000 {
        let tree = &mut forest[(scatter(seed) % 2000) as usize];
        sum ^= tree.value();
        *tree = Expression::grow(seed, 8);
    }
    println!("{sum}");
}

fn document(number: u64) -> Value {
    let random = scatter(number) >> 32;
    let comment = |n| json!({ "by": format!("user{n}"), "text": "agreed ".repeat(n as usize) });
    let comments: Vec<_> = (0..random % 8).map(comment).collect();
    json!({ "id": number, "title": format!("report {random:x}"), "comments": comments })
}

/// Prints and parses documents, and keeps the latest under each key.
fn documents() -> io::Result<()> {
    let mut store = BTreeMap::new();
    let mut bytes = 0;
    for number in 0..40_000 {
        let text = document(number).to_string();
        bytes += text.len();
        let key = format!("reports/{}", scatter(number) % 8009);
        store.insert(key, serde_json::from_str::<Value>(&text)?);
    }
    println!("{} {bytes}", store.len());
    Ok(())
}

/// Allocates and frees 32 bytes, as many times as the second argument says.
fn pairs() -> io::Result<()> {
    let steps = std::env::args().nth(2).and_then(|text| text.parse::<u64>().ok());
    for _ in 0..steps.ok_or_else(|| io::Error::other("expected a count of steps"))? {
        drop(black_box(Box::<[u64; 4]>::new_uninit()));
    }
    Ok(())
}

/// Shows whether glibc's heap holds this program's blocks.
fn owner() {
    // SAFETY: `mallinfo2` has no preconditions.
    let used = || unsafe { libc::mallinfo2() }.uordblks as f64;
    let before = used();
    let blocks = black_box(vec![vec![1_u8; 100]; 1000]);
    println!("@glibc_share {}", (used() - before) / (100 * blocks.len()) as f64);
}
