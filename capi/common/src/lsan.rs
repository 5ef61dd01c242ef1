//! LeakSanitizer's interface, for the programs that look for it at run time.
//!
//! Only the shared library exports it. The archive's names would clash with LeakSanitizer's own.

use core::ffi::c_int;

use allocator::c_library::hand_back;
use allocator::raw::{self, leak_hints};

/// Defines the symbols.
#[macro_export]
macro_rules! export_lsan {
    () => {
        $crate::export_lsan! {
            __lsan_ignore_object(block: usize) => ignore_object;
            __lsan_disable() => disable;
            __lsan_enable() => enable;
            __lsan_register_root_region(start: usize, len: usize) => register_root_region;
            __lsan_unregister_root_region(start: usize, len: usize) => unregister_root_region;
            __lsan_do_leak_check() => do_leak_check;
            __lsan_do_recoverable_leak_check() -> i32 => do_recoverable_leak_check;
        }
    };
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? => $ours:ident;)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            type Next = extern "C" fn($($type),*) $(-> $result)?;
            match $crate::lsan::if_handed_back(stringify!($name)) {
                // SAFETY: it is a function of this name, and so of this type.
                Some(Some(next)) => unsafe { core::mem::transmute::<usize, Next>(next)($($argument),*) },
                Some(None) => Default::default(),
                None => $crate::lsan::$ours($($argument),*),
            }
        }
    )+};
}

/// For a program that is handed back: the function that this library displaced, if any.
pub fn if_handed_back(name: &str) -> Option<Option<usize>> {
    (!hand_back::is_serving()).then(|| raw::next_definition(name))
}

pub use leak_hints::{
    add_root as register_root_region, keep as ignore_object, remove_root as unregister_root_region,
};

pub fn disable() {
    raw::start();
    leak_hints::keep_new_blocks(true);
}

pub fn enable() {
    leak_hints::keep_new_blocks(false);
}

pub fn do_leak_check() {
    leak_hints::check_now(true);
}

pub fn do_recoverable_leak_check() -> c_int {
    leak_hints::check_now(false).into()
}
