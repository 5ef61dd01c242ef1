//! What a library without std has to bring itself.

use core::ffi::c_void;
use core::hint::black_box;

use allocator::raw;

use allocator::c_library::hand_back;

type Malloc = unsafe extern "C" fn(usize) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut c_void);

/// Starts the allocator even in a program that never allocates, so that `verbose` and `help` answer.
/// The priority is just before any that a program may give to one that registers fork handlers.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static START: extern "C" fn() = at_start;

extern "C" fn at_start() {
    if hand_back::is_serving() {
        raw::start_library(has_our_malloc());
    }
    #[cfg(has_wrappers)]
    crate::wrapped::next::seal(crate::copies::settings::apply_options);
}

/// An earlier `malloc` may be a wrapper that comes on to ours, which only a call can show.
fn has_our_malloc() -> bool {
    if !raw::is_defined_earlier("malloc") || raw::program_has_the_crates_malloc() {
        return true;
    }
    // The pointers are those that the loader chose.
    let (malloc, free) = black_box((libc::malloc as Malloc, libc::free as Free));
    // SAFETY: the block goes back to where it came from.
    unsafe {
        let block = malloc(1);
        let is_ours = hand_back::is_ours(block);
        free(block);
        is_ours
    }
}

/// Nothing is meant to panic, so this is the report of a bug in slimguard.
#[cfg(all(panic = "abort", not(test)))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
    raw::log(format_args!("internal error at {file}:{line}: {}", info.message()));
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
