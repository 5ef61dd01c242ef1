//! Points libc's symbols for the `malloc` family at this module's functions. It is the only change that
//! slimguard makes to another module.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lookup;
use super::module;
use super::pages::Unlocked;
use super::symbols::ElfName;
use crate::sys::Lock;

/// Held to do it. It has whether that is done.
pub(crate) static REDIRECTING: Lock<bool> = Lock::new(false);

/// Makes every later lookup of these names in libc give this module's functions, if this module
/// comes before libc. Returns false if the system refused.
pub fn redirect_libc(names: &[&str]) -> bool {
    let Some(mut is_done) = REDIRECTING.lock_unless_held() else { return true };
    *is_done = *is_done || !lookup::precedes_libc() || redirect(names).is_some();
    *is_done
}

fn redirect<'a>(names: &[&'a str]) -> Option<()> {
    module::around(lookup::libc_definition("getpid")?, |libc| {
        let tables = libc.tables()?;
        let values = |name: &'a str| tables.values(ElfName::new(name.as_bytes()));
        let addresses = || names.iter().flat_map(|name| values(name)).map(|value| value.addr());
        let words = addresses().min()?..addresses().max()? + size_of::<u64>();
        let _unlocked = Unlocked::tables(libc, words, tables.end())?;
        for &name in names {
            let Some(own) = lookup::own_definition(name) else { continue };
            for value in values(name) {
                // SAFETY: the word is writable for now, and ours has the contract of its name. With one store,
                // a thread that is binding the symbol gets the old function or the new.
                let value = unsafe { AtomicU64::from_ptr(value) };
                value.store(own.wrapping_sub(libc.bias()) as u64, Relaxed);
            }
        }
        Some(())
    })
}
