//! `libslimguard.so`, as the package `slimguard-capi` builds it.
#![no_std]

slimguard_c::shared_library!();
