//! What the libraries don't have in common.
//!
//! Rust can't leave a symbol out of one of several products of the same build, so each library is a crate of its
//! own that invokes one of these macros.

/// Makes a `cdylib` into `libslimguard.so`.
#[macro_export]
macro_rules! shared_library {
    () => {
        $crate::export_wrappers!("");
        $crate::export_portable_new!();
        $crate::export_lsan!();
    };
}

/// Makes a `cdylib` into `libslimguard-check.so`.
#[macro_export]
macro_rules! checking_library {
    () => {
        $crate::shared_library!();
        $crate::export_checking!();
    };
}

/// Makes a `staticlib` into `libslimguard.a`.
#[macro_export]
macro_rules! archive {
    () => {
        $crate::export_wrappers!("slimguard_wrapper_");
    };
}

/// This processor has no wrapped functions.
#[cfg(not(has_wrappers))]
#[macro_export]
macro_rules! export_wrappers {
    ($prefix:literal) => {};
}

/// Nor has it checked reads.
#[cfg(not(has_wrappers))]
#[macro_export]
macro_rules! export_checking {
    () => {};
}

/// This build has all of C++'s operators.
#[cfg(native_asm)]
#[macro_export]
macro_rules! export_portable_new {
    () => {};
}
