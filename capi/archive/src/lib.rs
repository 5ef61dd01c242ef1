//! `libslimguard.a`.
#![no_std]

slimguard_c::archive!();
