//! Asks the allocator about pointers: an interior one, a freed one and one to the stack.
//!
//! `cargo run --example queries`

use std::alloc::Layout;

use slimguard::{Heap, SlimGuard, query};

#[global_allocator]
static ALLOC: SlimGuard = SlimGuard::new();

fn describe(what: &str, pointer: *const u8) {
    match (query::block(pointer), query::bytes_left(pointer)) {
        (Some(block), Some(left)) => println!(
            "{what}: in a block of {} bytes, with {left} left; can be freed: {}",
            block.size,
            query::can_free(pointer),
        ),
        _ if query::is_ours(pointer) => println!("{what}: in the heap, but in no live block"),
        _ => println!("{what}: not in the heap"),
    }
}

fn main() {
    let packet = vec![0u8; 1500];
    let start = packet.as_ptr();
    describe("the packet", start);
    describe("its payload", packet[40..].as_ptr());
    drop(packet);
    describe("the packet, once dropped", start);
    describe("a local variable", [0u8; 4].as_ptr());

    println!("1500 bytes would take {:?}", query::slot_size(Layout::new::<[u8; 1500]>()));
    println!("a check of the whole heap finds {} faults", Heap::global().check());
}
