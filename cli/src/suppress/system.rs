//! The frames of libc and the loader at the outer end of a stack, which Valgrind sees differently.
//!
//! It starts threads with `clone`, takes a program's arguments for callers of the loader, and always has glibc's
//! debug information, without which these frames have no names.

use crate::symbols::Place;

/// How the names begin of the functions that load modules, and run their constructors and destructors.
const LOADING: [&str; 8] = [
    "_dl_",
    "dl_",
    "call_init",
    "call_fini",
    "call_destructors",
    "dlopen_",
    "dlclose_",
    "_dlerror_run",
];

fn is_in(place: &Place, modules: [&str; 2]) -> bool {
    let name = place.module.as_deref().and_then(|path| path.rsplit('/').next());
    name.is_some_and(|name| modules.iter().any(|start| name.starts_with(start)))
}

fn in_libc(place: &Place) -> bool {
    is_in(place, ["libc.so", "libc-2."]) || is_in(place, ["libpthread.so", "libpthread-2."])
}

pub fn in_loader(place: &Place) -> bool {
    is_in(place, ["ld-linux", "ld-2."])
}

pub fn is_loading(function: &str) -> bool {
    LOADING.iter().any(|start| function.starts_with(start))
}

/// Whether the frame at `at` may be the one that Valgrind calls `function`, though we don't.
pub fn may_be(function: &str, stack: &[Place], at: usize) -> bool {
    let (place, outer) = (&stack[at], &stack[at + 1..]);
    let is_clone = |name: &str| {
        matches!(name.trim_start_matches("__GI_").trim_start_matches('_'), "clone" | "clone3")
    };
    let starts_thread =
        |place: &Place| in_libc(place) && place.function.as_deref().is_none_or(is_clone);
    let is_nameless = place.function.is_none() && (in_libc(place) || in_loader(place));
    let is_called_by = |start: &str| {
        outer
            .first()
            .and_then(|it| it.function.as_deref())
            .is_some_and(|name| name.starts_with(start))
    };
    match function {
        _ if is_clone(function) => outer.is_empty() && starts_thread(place),
        _ if !is_nameless => false,
        "start_thread" => matches!(outer, [last] if starts_thread(last)),
        "(below main)" | "__libc_start_call_main" => is_called_by("__libc_start_main"),
        "__run_exit_handlers" => is_called_by("exit"),
        _ => is_loading(function) && !outer.is_empty() && stack.iter().any(in_loader),
    }
}
