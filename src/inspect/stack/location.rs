//! From a return address to a module, an offset and a symbol.

use super::known::KnownModule;

/// A frame as it is shown.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// The return address less one, which is inside the call.
    pub(crate) instruction: usize,
    /// It has the path and the build id, and may have been unloaded since.
    pub(crate) module: Option<&'static KnownModule>,
}

impl Location {
    /// The location of a return address that is on a stack now.
    pub(crate) fn of(return_address: usize) -> Self {
        let instruction = return_address.wrapping_sub(1);
        Self { instruction, module: KnownModule::around(instruction) }
    }

    /// The address in the module's file, as `addr2line` takes it, or with no module, in memory.
    pub(crate) fn offset(self) -> usize {
        self.instruction.wrapping_sub(self.module.map_or(0, |module| module.bias))
    }

    /// Shows `visit` the exported function around the instruction, and how far into that it is.
    /// An unloaded module has none.
    pub(crate) fn with_symbol<T>(self, mut visit: impl FnMut(&[u8], usize) -> T) -> Option<T> {
        self.module?.while_loaded(|module| {
            let (name, into) = module.function_at(self.instruction)?;
            Some(visit(name, into))
        })
    }
}
