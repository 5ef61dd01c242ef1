//! Where the kernel saved the registers of a thread that a signal interrupted.
//!
//! A signal's frame lies where the thread's finished calls were, and has gaps that keep their
//! values. So a search for pointers reads only the parts that the kernel wrote.

use core::ffi::c_void;
use core::ops::Range;

pub(crate) use arch::for_each_saved;

/// As much of a function's state as it takes to find its caller.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(dead_code))]
pub(crate) struct Registers {
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    pub(crate) fp: usize,
    /// The link register where there is one and its value is known, or zero.
    pub(crate) link: usize,
}

impl Registers {
    /// The registers that are saved in the `ucontext_t` at `context`, each fetched by `read`.
    pub(crate) fn saved_in(
        context: usize,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Option<Self> {
        let mut get = |number| read(context.wrapping_add(arch::offset_of(number)?));
        let link = arch::LINK.map_or(Some(0), &mut get)?;
        Some(Self { pc: get(arch::PC)?, sp: get(arch::SP)?, fp: get(arch::FP)?, link })
    }
}

/// The third argument of a signal handler.
#[derive(Clone, Copy)]
pub(crate) struct Context(*const c_void);

impl Context {
    /// # Safety
    /// `context` is null, or the kernel gave it to a handler that outlasts every use of the result.
    pub(crate) unsafe fn new(context: *const c_void) -> Option<Self> {
        (!context.is_null()).then_some(Self(context))
    }

    /// A general register, by the number that it has in instructions.
    pub(crate) fn register(self, number: u8) -> Option<usize> {
        // SAFETY: `new` was promised a handler's context, and the offset is within that.
        arch::offset_of(number).map(|offset| unsafe { *self.0.byte_add(offset).cast() })
    }

    /// They are zero if they are not known.
    pub(crate) fn registers(self) -> Registers {
        // SAFETY: as in `register`.
        let read = |address| Some(unsafe { *(address as *const usize) });
        Registers::saved_in(self.0 as usize, read).unwrap_or_default()
    }

    /// With no knowledge of the frame, all of it counts as part of the stack.
    pub(crate) fn stack_pointer(self) -> usize {
        self.register(arch::SP).unwrap_or(self.0 as usize)
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Context, Range};

    /// A function that calls no other may keep values this far below the stack pointer.
    const RED_ZONE: usize = 128;
    /// Offsets in the area that `xsave` writes.
    const XMM: Range<usize> = 160..416;
    const MAGIC_AT: usize = 464;
    const COMPONENTS_AT: usize = 512;
    /// The kernel's `FP_XSTATE_MAGIC1`, which says that the area has more than `fxsave` writes.
    const MAGIC: u32 = 0x4650_5853;

    fn machine(context: Context) -> *const libc::mcontext_t {
        context.0.wrapping_byte_add(core::mem::offset_of!(libc::ucontext_t, uc_mcontext)).cast()
    }

    pub(super) const SP: u8 = 4;
    pub(super) const FP: u8 = 5;
    pub(super) const PC: u8 = 16;
    pub(super) const LINK: Option<u8> = None;

    pub(super) fn offset_of(register: u8) -> Option<usize> {
        use libc::{REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RSI, REG_RSP};
        const FIRST: [i32; 8] =
            [REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI];
        let index = match register {
            0..8 => FIRST[usize::from(register)],
            8..16 => libc::REG_R8 + i32::from(register - 8),
            PC => libc::REG_RIP,
            _ => return None,
        };
        Some(core::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8 * index as usize)
    }

    /// Shows `visit` the memory below the stack pointer that has values of the interrupted code.
    pub(crate) fn for_each_saved(context: Context, mut visit: impl FnMut(Range<usize>)) {
        let (general, top) = (machine(context).addr(), context.stack_pointer());
        visit(general..general + 8 * libc::REG_RSP as usize);
        visit(top.saturating_sub(RED_ZONE)..top);
        // SAFETY: `Context::new` was promised a handler's context. The address of the other registers'
        // area follows the 23 general ones, in a field that is private on musl.
        let area @ 1.. = (unsafe { machine(context).cast::<usize>().add(23).read() }) else {
            return;
        };
        visit(area + XMM.start..area + XMM.end);
        // SAFETY: the area has 512 bytes, and with the magic number a header after them.
        let components = unsafe {
            let is_extended = *((area + MAGIC_AT) as *const u32) == MAGIC;
            if is_extended { *((area + COMPONENTS_AT) as *const u64) } else { 0 }
        };
        for component in (2..64).filter(|bit| components >> bit & 1 != 0) {
            #[allow(unused_unsafe, reason = "only older compilers ask for it")]
            // SAFETY: a processor with `xsave` has this leaf, which gives a size and an offset.
            let place = unsafe { core::arch::x86_64::__cpuid_count(0xd, component) };
            visit(area + place.ebx as usize..area + (place.ebx + place.eax) as usize);
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::{Context, Range};

    /// Offsets in the kernel's `struct ucontext`.
    const GENERAL: Range<usize> = 184..432;
    const RECORDS_AT: usize = 464;
    /// The record that says where the rest are, when they outgrow their 4 KiB.
    const EXTRA_MAGIC: u32 = 0x4558_5401;

    pub(super) const FP: u8 = 29;
    pub(super) const LINK: Option<u8> = Some(30);
    pub(super) const SP: u8 = 31;
    pub(super) const PC: u8 = 32;

    pub(super) fn offset_of(register: u8) -> Option<usize> {
        (register <= PC).then(|| GENERAL.start + 8 * usize::from(register))
    }

    /// Shows `visit` the memory below the stack pointer that has values of the interrupted code.
    pub(crate) fn for_each_saved(context: Context, mut visit: impl FnMut(Range<usize>)) {
        let start = context.0 as usize;
        visit(start + GENERAL.start..start + GENERAL.end);
        let mut record = start + RECORDS_AT;
        // SAFETY: each record starts with its kind and size, and the last has zeros for both.
        while let [magic @ (1..), size] = unsafe { *(record as *const [u32; 2]) } {
            visit(record..record + size as usize);
            record = match magic {
                // SAFETY: this kind goes on with the address of the next record.
                EXTRA_MAGIC => unsafe { *((record + 8) as *const usize) },
                _ => record + size as usize,
            };
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    use super::{Context, Range};

    pub(super) const SP: u8 = 0;
    pub(super) const FP: u8 = 0;
    pub(super) const PC: u8 = 0;
    pub(super) const LINK: Option<u8> = None;

    pub(super) fn offset_of(_: u8) -> Option<usize> {
        None
    }

    pub(crate) fn for_each_saved(_: Context, _: impl FnMut(Range<usize>)) {}
}
