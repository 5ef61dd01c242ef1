//! A hardened heap allocator for 64-bit Linux.
#![no_std]
