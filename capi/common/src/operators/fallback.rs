//! Finds the C++ runtime's own `operator new`, for what only it can do: run the new-handler, and
//! throw or catch `std::bad_alloc`.
//!
//! `dlsym(RTLD_NEXT)` would miss a runtime that was loaded privately, and could find another
//! allocator's operator. `dlopen` needs the memory that has just run out.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use allocator::raw::{self, Function};

/// Any of the operators. Only its address is used.
pub(super) type Operator = unsafe extern "C" fn();

/// One form of `operator new`.
pub(super) struct New {
    pub(super) symbol: &'static str,
    pub(super) own: Operator,
    pub(super) parent: Option<Operator>,
    pub(super) function: Function,
    pub(super) aligned: bool,
    pub(super) nothrow: bool,
}

/// `std::get_new_handler`, which a runtime defines and an allocator doesn't.
const RUNTIME_MARK: &str = "_ZSt15get_new_handlerv";

/// The runtime's version of `form`: the copy in the caller's module, or else the first one.
fn in_runtime(form: &New, caller: usize) -> Option<Operator> {
    let mut chosen = None;
    raw::for_each_definition(form.symbol, RUNTIME_MARK, |address, module| {
        if address != form.own as usize && (chosen.is_none() || module.contains(&caller)) {
            chosen = Some(address);
        }
    });
    // SAFETY: it is the address of a function.
    chosen.map(|address| unsafe { core::mem::transmute::<usize, Operator>(address) })
}

/// Where a form goes in a program that replaces some operators.
#[cold]
pub(super) fn when_replaced(form: &New, parent: Operator) -> Operator {
    /// Such a program is linked to its runtime, which therefore stays loaded.
    static CATCHERS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
    if !form.nothrow {
        return parent;
    }
    // The parent may throw. The runtime's form calls it too, and catches that.
    let is_array = form.function == Function::NewArray;
    let known = &CATCHERS[2 * usize::from(is_array) + usize::from(form.aligned)];
    if known.load(Relaxed) == 0 {
        known.store(in_runtime(form, 0).unwrap_or(parent) as usize, Relaxed);
    }
    // SAFETY: an operator was stored above.
    unsafe { core::mem::transmute::<usize, Operator>(known.load(Relaxed)) }
}

/// Where a form goes when the heap has no block for it.
#[cold]
pub(super) fn when_out_of_memory(form: &New, caller: usize) -> Option<Operator> {
    if let Some(operator) = in_runtime(form, caller) {
        // The runtime retries with `malloc`, and that block will come to our `delete`.
        raw::disable_delete_checks();
        return Some(operator);
    }
    (!form.nothrow).then(|| static_thrower().unwrap_or(give_up))
}

/// `std::__throw_bad_alloc`, if the runtime was linked statically beside this library, whose
/// operators then displaced the runtime's altogether.
fn static_thrower() -> Option<Operator> {
    let thrower = allocator::weak_address!("_ZSt17__throw_bad_allocv")?;
    // SAFETY: it is the address of that function.
    Some(unsafe { core::mem::transmute::<usize, Operator>(thrower) })
}

extern "C" fn give_up() {
    raw::log(format_args!("operator new is out of memory, and found no C++ runtime to throw with"));
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}
