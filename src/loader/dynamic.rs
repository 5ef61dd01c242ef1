//! The dynamic section of a loaded module, which says where its other tables are.

use core::marker::PhantomData;

pub(super) struct Dynamic<'a> {
    pub(super) bias: usize,
    entries: *const [usize; 2],
    module: PhantomData<&'a ()>,
}

impl<'a> Dynamic<'a> {
    /// # Safety
    /// `section` is zero, or the dynamic section of a module with this bias that stays loaded
    /// during `'a`.
    pub(super) unsafe fn new(bias: usize, section: usize) -> Self {
        Self { bias, entries: section as *const _, module: PhantomData }
    }

    pub(super) fn value(&self, wanted: usize) -> Option<usize> {
        // SAFETY: the section ends with a tag of zero, where this stops.
        let entries = (0..).map_while(|i| unsafe { self.entries.add(i).as_ref() });
        Some(entries.take_while(|[tag, _]| *tag != 0).find(|[tag, _]| *tag == wanted)?[1])
    }

    pub(super) fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.value(tag)?;
        // Some loaders relocate the section, and some leave it as it is in the file. A vDSO may have been
        // linked at an address of the kernel's.
        let is_as_in_file = value < self.bias || value >= 1 << 63;
        Some(if is_as_in_file { value.wrapping_add(self.bias) } else { value } as *const T)
    }
}
