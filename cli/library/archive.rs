//! `libslimguard.a`, as the package `slimguard-archive` builds it.
#![no_std]

slimguard_c::archive!();
