//! What small and large blocks have in common while a call is working on them.

use core::ptr::NonNull;

use super::cell::HistoryCell;
use super::extent::{Extent, Untrusted};
use crate::block::Live;

/// A block that is this thread's alone.
///
/// # Safety
/// `publish` returns the block that the value owned, which it has shown to nobody.
pub(crate) unsafe trait ClaimedBlock: Sized {
    fn extent(&self) -> &Extent;

    /// The state that the block had while it was live.
    fn state(&self) -> Live;

    /// Unless it is `needed`, a region that has no histories gets none.
    fn history(&self, needed: bool) -> Option<&'static HistoryCell>;

    /// Gives the block to the program.
    fn publish(self, live: Live) -> NonNull<u8>;

    /// Undoes the claim, so that the block can be claimed again through `pointer`.
    #[inline(always)]
    fn restore(self, live: Live, pointer: &mut Untrusted) {
        pointer.renew(self.publish(live));
    }
}
