//! The C interface of slimguard.
