//! The list of the wrapped functions.

/// Gives the list to another macro. Each row has a function of ours and the names that it serves. The function
/// gets the name's [`Id`] as its first generic argument. The names after `written_out` are called too
/// often to pay for a stub's jump, so `exports` writes them out in full.
#[macro_export]
macro_rules! wrapped_functions {
    ($reader:path, $prefix:literal) => { $reader! { $prefix
        written_out: [memcpy memmove memset];
        stubs memory::copy(u8): [mempcpy];
        stubs memory::copy(wchar_t): [wmemcpy wmemmove];
        stubs memory::fill(wchar_t): [wmemset];

        stubs strings::copy(u8): [strcpy stpcpy];
        stubs strings::copy(wchar_t): [wcscpy wcpcpy];
        stubs strings::copy_padded(u8): [strncpy stpncpy];
        stubs strings::copy_padded(wchar_t): [wcsncpy wcpncpy];
        stubs strings::append(u8): [strcat];
        stubs strings::append(wchar_t): [wcscat];
        stubs strings::append_at_most(u8): [strncat];
        stubs strings::append_at_most(wchar_t): [wcsncat];
        stubs strings::copy_cut(u8): [strlcpy];
        stubs strings::append_cut(u8): [strlcat];

        stubs format::with_list(format::Unbounded): [vsprintf];
        stubs format::with_list(format::Bounded): [vsnprintf];
        stubs variadic::print(format::Unbounded): [sprintf];
        stubs variadic::print(format::Bounded): [snprintf];

        stubs io::read(): [read pread];
        stubs io::recv(): [recv];
        stubs io::write(): [write pwrite send sendto];
        stubs streams::fread(): [fread fread_unlocked];
        stubs streams::fgets(): [fgets fgets_unlocked];
        stubs streams::fwrite(): [fwrite fwrite_unlocked];

        stubs exports::start_main(): [__libc_start_main];
        stubs signals::sigaction(): [sigaction];
        stubs signals::signal(): [signal bsd_signal sigset];
        // The second is what `signal` stands for in strict ISO C.
        #[cfg(target_env = "gnu")] stubs signals::signal(): [sysv_signal __sysv_signal];
        #[cfg(target_env = "gnu")] stubs signals::sigaction(): [__sigaction];

        #[cfg(target_env = "gnu")] stubs memory::copy(u8): [__mempcpy __memcpy_chk __memmove_chk __mempcpy_chk];
        #[cfg(target_env = "gnu")] stubs memory::copy(wchar_t): [wmempcpy __wmemcpy_chk __wmemmove_chk __wmempcpy_chk];
        #[cfg(target_env = "gnu")] stubs memory::fill(u8): [__memset_chk];
        #[cfg(target_env = "gnu")] stubs memory::fill(wchar_t): [__wmemset_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy(u8): [__stpcpy __strcpy_chk __stpcpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy(wchar_t): [__wcscpy_chk __wcpcpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy_padded(u8): [__stpncpy __strncpy_chk __stpncpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy_padded(wchar_t): [__wcsncpy_chk __wcpncpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::append(u8): [__strcat_chk];
        #[cfg(target_env = "gnu")] stubs strings::append(wchar_t): [__wcscat_chk];
        #[cfg(target_env = "gnu")] stubs strings::append_at_most(u8): [__strncat_chk];
        #[cfg(target_env = "gnu")] stubs strings::append_at_most(wchar_t): [__wcsncat_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy_cut(u8): [__strlcpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::copy_cut(wchar_t): [wcslcpy __wcslcpy_chk];
        #[cfg(target_env = "gnu")] stubs strings::append_cut(u8): [__strlcat_chk];
        #[cfg(target_env = "gnu")] stubs strings::append_cut(wchar_t): [wcslcat __wcslcat_chk];
        #[cfg(target_env = "gnu")] stubs format::with_list(format::FortifiedUnbounded): [__vsprintf_chk];
        #[cfg(target_env = "gnu")] stubs format::with_list(format::FortifiedBounded): [__vsnprintf_chk];
        #[cfg(target_env = "gnu")] stubs variadic::print(format::FortifiedUnbounded): [__sprintf_chk];
        #[cfg(target_env = "gnu")] stubs variadic::print(format::FortifiedBounded): [__snprintf_chk];
        #[cfg(target_env = "gnu")] stubs io::read(): [pread64];
        #[cfg(target_env = "gnu")] stubs io::read_fortified(): [__read_chk];
        #[cfg(target_env = "gnu")] stubs io::pread_fortified(): [__pread_chk __pread64_chk];
        #[cfg(target_env = "gnu")] stubs io::recv_fortified(): [__recv_chk];
        #[cfg(target_env = "gnu")] stubs io::write(): [pwrite64];
        #[cfg(target_env = "gnu")] stubs streams::fread_fortified(): [__fread_chk __fread_unlocked_chk];
        #[cfg(target_env = "gnu")] stubs streams::fgets_fortified(): [__fgets_chk __fgets_unlocked_chk];
    } };
}

macro_rules! names {
    ($prefix:literal $($(#[$only:meta])? $kind:ident $($module:ident::$function:ident $parameters:tt)?: [$($name:ident)+];)*) => {
        /// The position of a name in the list.
        #[expect(non_camel_case_types, reason = "each is named as its function")]
        pub enum Id { $($($name,)+)* End }

        pub(crate) const NAMES: [&str; Id::End as usize] = [$($(stringify!($name),)+)*];
    };
}
wrapped_functions!(names, "");
