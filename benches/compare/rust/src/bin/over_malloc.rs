//! The workloads over whichever `malloc` is loaded.

fn main() -> std::io::Result<()> {
    rust_workloads::run()
}
