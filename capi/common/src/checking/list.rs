//! The functions that only `libslimguard-check.so` exports.

use super::children::Start::{self, *};
use super::reads::Reading::{self, *};
use Role::*;

pub(super) enum Role {
    Reads(Reading),
    ReadsWide(Reading),
    Starts(Start),
}

/// Gives the list to another macro. Each row has some names, and their [`Role`].
#[macro_export]
macro_rules! checking_functions {
    ($reader:path) => { $reader! {
        [strlen strdup strrchr rindex puts fputs fputs_unlocked perror sscanf vsscanf] => Reads(String(0));
        [wcslen wcsdup wcsrchr fputws fputws_unlocked swscanf vswscanf] => ReadsWide(String(0));
        [strxfrm] => Reads(String(1));
        [strnlen strndup] => Reads(Prefix);
        [wcsnlen] => ReadsWide(Prefix);
        [strcoll strtok strtok_r] => Reads(Strings);
        [wcscoll] => ReadsWide(Strings);
        [strchr index strchrnul] => Reads(Search);
        [wcschr] => ReadsWide(Search);
        [memchr] => Reads(MemorySearch { is_bounded: true });
        [wmemchr] => ReadsWide(MemorySearch { is_bounded: true });
        [memrchr] => Reads(Range);
        [memcmp bcmp] => Reads(Ranges);
        [wmemcmp] => ReadsWide(Ranges);
        [memmem] => Reads(RangesOfTwoLengths);
        [strcmp] => Reads(Comparison { is_bounded: false, folds: false });
        [strncmp] => Reads(Comparison { is_bounded: true, folds: false });
        [strcasecmp] => Reads(Comparison { is_bounded: false, folds: true });
        [strncasecmp] => Reads(Comparison { is_bounded: true, folds: true });
        [wcscmp] => ReadsWide(Comparison { is_bounded: false, folds: false });
        [wcsncmp] => ReadsWide(Comparison { is_bounded: true, folds: false });
        [wcscasecmp] => ReadsWide(Comparison { is_bounded: false, folds: true });
        [wcsncasecmp] => ReadsWide(Comparison { is_bounded: true, folds: true });
        [strstr] => Reads(Substring { folds: false });
        [strcasestr] => Reads(Substring { folds: true });
        [wcsstr] => ReadsWide(Substring { folds: false });
        [strspn] => Reads(Span { is_of_members: true });
        [strcspn strpbrk] => Reads(Span { is_of_members: false });
        [wcsspn] => ReadsWide(Span { is_of_members: true });
        [wcscspn wcspbrk] => ReadsWide(Span { is_of_members: false });
        [atoi atol atoll atof strtod strtof strtold] => Reads(Number { has_base: false });
        [strtol strtoll strtoul strtoull strtoimax strtoumax] => Reads(Number { has_base: true });

        [printf] => Reads(Format(0));
        [fprintf dprintf asprintf syslog] => Reads(Format(1));
        [vprintf] => Reads(FormatAndList(0));
        [vfprintf vdprintf vasprintf vsyslog] => Reads(FormatAndList(1));
        [wprintf] => ReadsWide(Format(0));
        [fwprintf] => ReadsWide(Format(1));
        [swprintf] => ReadsWide(Format(2));
        [vwprintf] => ReadsWide(FormatAndList(0));
        [vfwprintf] => ReadsWide(FormatAndList(1));
        [vswprintf] => ReadsWide(FormatAndList(2));

        [execv execvp] => Starts(Exec { has_environment: false });
        [execve execvpe] => Starts(Exec { has_environment: true });
        [execl] => Starts(ExecList(Id::execv));
        [execlp] => Starts(ExecList(Id::execvp));
        [execle] => Starts(ExecList(Id::execve));
        [posix_spawn posix_spawnp] => Starts(Spawn);
        [system popen] => Starts(Shell);

        #[cfg(target_env = "gnu")] [__strdup __isoc99_sscanf __isoc99_vsscanf __isoc23_sscanf __isoc23_vsscanf] => Reads(String(0));
        #[cfg(target_env = "gnu")] [__isoc99_swscanf __isoc99_vswscanf __isoc23_swscanf __isoc23_vswscanf] => ReadsWide(String(0));
        #[cfg(target_env = "gnu")] [__strndup] => Reads(Prefix);
        #[cfg(target_env = "gnu")] [rawmemchr __rawmemchr] => Reads(MemorySearch { is_bounded: false });
        #[cfg(target_env = "gnu")] [__memcmpeq] => Reads(Ranges);
        #[cfg(target_env = "gnu")] [__isoc23_strtol __isoc23_strtoll __isoc23_strtoul __isoc23_strtoull __isoc23_strtoimax __isoc23_strtoumax] => Reads(Number { has_base: true });
        #[cfg(target_env = "gnu")] [__printf_chk] => Reads(Format(1));
        #[cfg(target_env = "gnu")] [__fprintf_chk __dprintf_chk __asprintf_chk __syslog_chk] => Reads(Format(2));
        #[cfg(target_env = "gnu")] [__vprintf_chk] => Reads(FormatAndList(1));
        #[cfg(target_env = "gnu")] [__vfprintf_chk __vdprintf_chk __vasprintf_chk __vsyslog_chk] => Reads(FormatAndList(2));
        #[cfg(target_env = "gnu")] [__wprintf_chk] => ReadsWide(Format(1));
        #[cfg(target_env = "gnu")] [__fwprintf_chk] => ReadsWide(Format(2));
        #[cfg(target_env = "gnu")] [__swprintf_chk] => ReadsWide(Format(4));
        #[cfg(target_env = "gnu")] [__vwprintf_chk] => ReadsWide(FormatAndList(1));
        #[cfg(target_env = "gnu")] [__vfwprintf_chk] => ReadsWide(FormatAndList(2));
        #[cfg(target_env = "gnu")] [__vswprintf_chk] => ReadsWide(FormatAndList(4));
    } };
}

macro_rules! functions {
    ($($(#[$only:meta])? [$($name:ident)+] => $role:expr;)*) => {
        /// The position of a name in the list.
        #[derive(Clone, Copy)]
        #[expect(non_camel_case_types, reason = "each is named as its function")]
        pub enum Id { $($($name,)+)* End }

        pub(super) static FUNCTIONS: [(&str, Role); Id::End as usize] = [$($((stringify!($name), $role),)+)*];
    };
}
checking_functions!(functions);
