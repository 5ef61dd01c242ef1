//! Traces one stretch of code, and prints its calls and the stack of the largest.
//!
//! `cargo run --example trace`

use std::error::Error;

use slimguard::{Heap, SlimGuard, trace};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::new();

fn main() -> Result<(), Box<dyn Error>> {
    Heap::global().configure("trace=on,stack_depth=12")?;
    let words: Vec<String> = "one stretch of code".split(' ').map(str::to_uppercase).collect();
    let sentence = words.join(" ");
    drop(words);
    Heap::global().configure("trace=off")?;

    let events = trace::events().ok_or("no memory for a copy of the trace")?;
    println!("{sentence:?} took {} calls, and {} were dropped", events.len(), trace::dropped());
    for event in events.iter() {
        let function = event.function.name();
        println!("{:>9} ns {function:<8} {:#x} {:>4} bytes", event.time, event.address, event.size);
    }
    if let Some(largest) = events.iter().max_by_key(|event| event.size) {
        print!("the largest came from:\n{}", largest.stack);
    }
    Ok(())
}
