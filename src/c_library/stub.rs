//! Gives an entry point its return address, which Rust has no stable way to ask for.

use crate::call::{Call, Function};

/// A return address. It is passed in a vector register, so that the cached path, which needs it only
/// to hand it on, has one more of the others to work with.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(f64);

impl Caller {
    /// For an entry point that has no stub. Its caller is found by unwinding from here.
    #[inline(always)]
    pub fn here() -> Self {
        Self(f64::from_bits(crate::sys::process::boundary() as u64))
    }

    /// The address, in the form that [`Call::caller`] has.
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.to_bits() as usize
    }

    /// A call of `function` from here.
    #[inline(always)]
    pub fn of(self, function: Function) -> Call {
        Call { function, caller: self.address() }
    }
}

/// The body of a naked function: it goes on to `$inner` with its own arguments and, after them,
/// its [`Caller`].
#[cfg(native_asm)]
#[macro_export]
#[doc(hidden)]
macro_rules! with_caller {
    ($inner:path, ($($argument:ident),*) $(, weak $name:ident)?) => {
        core::arch::naked_asm!(
            $(concat!(".weak ", stringify!($name)),)?
            $crate::start_of_stub!(),
            $crate::by_arch!("movq xmm0, [rsp]; jmp {}", "fmov d0, x30; b {}"),
            ".cfi_endproc",
            sym $inner,
        )
    };
}

/// Without assembly, the core finds the caller by unwinding.
#[cfg(not(native_asm))]
#[macro_export]
#[doc(hidden)]
macro_rules! with_caller {
    ($inner:path, ($($argument:ident),*) $(, weak $name:ident)?) => {{
        #[allow(unused_unsafe, reason = "only some of the inner functions are unsafe")]
        // SAFETY: the entry point and the inner function have the same contract.
        unsafe {
            $inner($($argument,)* $crate::c_library::stub::Caller::here())
        }
    }};
}

/// Chooses the assembly for the target.
#[cfg(target_arch = "x86_64")]
#[macro_export]
#[doc(hidden)]
macro_rules! by_arch {
    ($x86_64:expr, $aarch64:expr) => {
        $x86_64
    };
}

#[cfg(target_arch = "aarch64")]
#[macro_export]
#[doc(hidden)]
macro_rules! by_arch {
    ($x86_64:expr, $aarch64:expr) => {
        $aarch64
    };
}

/// The first lines of every naked function.
#[cfg(not(landing_pads))]
#[macro_export]
#[doc(hidden)]
macro_rules! start_of_stub {
    () => {
        ".cfi_startproc"
    };
}

#[cfg(landing_pads)]
#[macro_export]
#[doc(hidden)]
macro_rules! start_of_stub {
    () => {
        $crate::by_arch!(".cfi_startproc; endbr64", ".cfi_startproc; bti c")
    };
}

/// The address of a function that the program may lack.
#[cfg(native_asm)]
#[macro_export]
#[doc(hidden)]
macro_rules! weak_address {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: this only reads the symbol's entry in the global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                $crate::by_arch!(
                    concat!("mov {0}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                    concat!("adrp {0}, :got:", $name, "\nldr {0}, [{0}, :got_lo12:", $name, "]")
                ),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        (address != 0).then_some(address)
    }};
}
