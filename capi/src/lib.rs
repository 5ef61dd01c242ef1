//! `libslimguard.so`.
#![no_std]

slimguard_c::shared_library!();
