//! Finds what a request left behind, tells the lost blocks from a cache, and frees the lost ones.
//!
//! `cargo run --example leaks`

use std::cell::RefCell;
use std::rc::Rc;

use slimguard::leaks::{self, Checkpoint};
use slimguard::{Options, SlimGuard};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::with_options(Options::new().with_stack_depth(10));

struct Node(RefCell<Option<Rc<Node>>>);

/// Adds to the cache on purpose, and loses a cycle by mistake.
fn serve(cache: &mut Vec<Vec<u8>>) {
    cache.push(vec![0; 4096]);
    let node = Rc::new(Node(RefCell::new(None)));
    node.0.replace(Some(node.clone()));
}

fn main() -> Result<(), leaks::Error> {
    println!("serving 100 requests");
    let mut cache = Vec::new();
    let before = Checkpoint::now();
    (0..100).for_each(|_| serve(&mut cache));

    let live = leaks::live(before)?;
    println!("they left {} bytes in {} blocks", live.bytes(), live.blocks());
    let lost = leaks::lost(before)?;
    print!("of which these are lost:\n{lost}");
    // SAFETY: this program hides no pointer, so nothing can use a lost block again.
    println!(
        "freed {} blocks; the cache still has {} entries",
        unsafe { lost.free() },
        cache.len()
    );
    Ok(())
}
