//! What a library without std has to bring itself.

/// Starts the allocator even in a program that never allocates, so that `verbose` and `help` answer.
/// The priority is just before any that a program may give to one that registers fork handlers.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static START: extern "C" fn() = start;

pub(crate) extern "C" fn start() {
    if crate::hand_back::is_serving() {
        allocator::raw::start();
    }
}

/// Nothing is meant to panic, so this is the report of a bug in slimguard.
#[cfg(all(panic = "abort", not(test)))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
    allocator::raw::log(format_args!("internal error at {file}:{line}: {}", info.message()));
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}

// The precompiled `core` refers to this routine, which only std defines and nothing here can reach.
// It is weak so that a program can link a Rust library with std too. The directives are the same
// on every target.
#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".weak rust_eh_personality",
    ".hidden rust_eh_personality",
    ".pushsection .text.rust_eh_personality, \"ax\", %progbits",
    ".balign 4",
    "rust_eh_personality:",
    ".long 0",
    ".popsection",
);

// A process gets a shadow stack only if all its code is marked as fit for one. Every call here
// returns to where it came from, so this sets SHSTK in `GNU_PROPERTY_X86_FEATURE_1_AND`.
#[cfg(all(target_arch = "x86_64", not(landing_pads)))]
core::arch::global_asm!(
    ".pushsection .note.gnu.property, \"a\", @note",
    ".balign 8",
    ".long 4, 16, 5",
    ".asciz \"GNU\"",
    ".long 0xc0000002, 4, 2, 0",
    ".popsection",
);

// Without std, nothing else asks the linker for libc.
#[link(name = "c")]
unsafe extern "C" {}
