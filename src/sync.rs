//! The atomics of the whole crate, in one place so that a model checker can stand in for them.
#![allow(unused_imports, reason = "which ones are used depends on the target")]

pub(crate) use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use core::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
    compiler_fence, fence,
};
