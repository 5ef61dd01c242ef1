//! The ways in which the supported systems differ.

/// What the kernel does when asked for a guard region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GuardRegions {
    Work,
    /// As before Linux 6.13.
    Refused,
    /// As under qemu-user.
    Ignored,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub(super) seed: u8,
    pub(super) page_size: usize,
    pub(super) guard_regions: GuardRegions,
    pub(super) follows_hints: bool,
    /// Whether `MADV_DONTNEED` clears pages.
    pub(super) discards: bool,
    /// Whether it has `MREMAP_DONTUNMAP`.
    pub(super) moves_pages: bool,
    /// Whether libc says that the process has one thread, for as long as that is true.
    pub(super) tells_if_alone: bool,
    /// Whether it says that `RLIMIT_AS` is 1 GiB.
    pub(super) is_cramped: bool,
    /// Whether the processor seems to have no instructions for AES.
    pub(super) hides_aes: bool,
    /// Whether the process has nearly all the mappings that large blocks may take.
    pub(crate) is_crowded: bool,
}

#[cfg(test)]
impl Machine {
    pub(super) const USUAL: Self = Self {
        seed: 0,
        page_size: 4096,
        guard_regions: GuardRegions::Work,
        follows_hints: true,
        discards: true,
        moves_pages: true,
        tells_if_alone: true,
        is_cramped: false,
        hides_aes: false,
        is_crowded: false,
    };
}
