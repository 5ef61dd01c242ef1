//! Named heaps: one with a limit for untrusted work, and one that unmodified code allocates in.
//!
//! `cargo run --example heaps`

use std::alloc::Layout;
use std::error::Error;

use slimguard::{Heap, Options, Preset, SlimGuard, query};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::new();

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::new().with_preset(Preset::Strict).with_limit(1 << 20);
    let mut requests = Heap::new("requests", options)?;
    let buffer = Layout::new::<[u8; 4096]>();
    let granted = std::iter::from_fn(|| requests.allocate(buffer)).count();
    println!("{} gave {granted} buffers before it reached its limit", requests.name());
    requests.reset();
    println!("after a reset it has {} blocks", requests.stats().live_blocks);

    requests.configure("limit=2M")?;
    if let Err(error) = requests.configure("entropy=12") {
        println!("refused: {error}");
    }

    // Whatever is allocated in a scope may outlive it, so the heap has to last for ever.
    let parser: &'static Heap = Box::leak(Box::new(Heap::new("parser", Options::new())?));
    let words: Vec<String> = parser.scope(|| "a b c".split(' ').map(String::from).collect());
    assert_eq!(query::heap(words.as_ptr()), Some(parser.id()));
    println!("{words:?} is {} blocks of {}", parser.stats().live_blocks, parser.name());
    Ok(())
}
