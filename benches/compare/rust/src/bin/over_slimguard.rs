//! The workloads with slimguard as the global allocator, which is told each block's alignment.

#[global_allocator]
static ALLOCATOR: slimguard::SlimGuard = slimguard::SlimGuard::new();

fn main() -> std::io::Result<()> {
    rust_workloads::run()
}
