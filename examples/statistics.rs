//! Reads the statistics as structs, and writes them as a table or, with `--json`, as JSON.
//!
//! `cargo run --example statistics [-- --json]`

use std::collections::BTreeMap;

use slimguard::stats::{self, Format};
use slimguard::{Heap, SlimGuard};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::new();

fn main() -> std::fmt::Result {
    let index: BTreeMap<u32, String> = (0..50_000).map(|n| (n, format!("{n:040}"))).collect();
    let _image = std::hint::black_box(vec![1u8; 1 << 20]);

    eprintln!("{} entries keep {} bytes resident", index.len(), stats::totals().resident_bytes);
    if let Some(class) = Heap::global().class_stats().max_by_key(|class| class.stats.live_blocks) {
        eprintln!("most blocks are in slots of {} bytes", class.slot_size);
    }

    let is_json = std::env::args().any(|argument| argument == "--json");
    let mut text = String::new();
    stats::write(&mut text, if is_json { Format::Json } else { Format::Text })?;
    print!("{text}");
    Ok(())
}
