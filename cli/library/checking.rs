//! `libslimguard-check.so`, which only the command builds.
#![no_std]

slimguard_c::checking_library!();
