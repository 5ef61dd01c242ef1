//! The one list of options, which serves the builder, the parser, `help` and the C interface.

use core::fmt;

use super::kind::{Kind, Path, Value};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The defaults of this build: the `default` preset, changed by `SLIMGUARD_DEFAULT_OPTIONS` as it
/// was when the crate was compiled. A mistake in that variable stops the build.
pub(crate) const BUILT_IN: Options = match option_env!("SLIMGUARD_DEFAULT_OPTIONS") {
    None => Options::DEFAULT,
    Some(text) => match Options::DEFAULT.parse(text) {
        Ok(options) => options,
        Err(error) => error.stop_build(),
    },
};

/// A starting point for the defences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// `Default` without the wipe on free and the check at reuse.
    Light,
    /// Every defence that is cheap enough for most programs.
    Default,
    /// Every defence, at a price in time and memory.
    Strict,
    /// `Strict`, and stops at the faulty instruction with stacks. Too slow for production.
    Debug,
    /// `Default` without random placement and checked copies. Reuse is still delayed at random.
    Fast,
}

/// What happens after a fault has been reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFault {
    /// The process ends with `SIGABRT`.
    Abort,
    /// The bad call is blocked, a damaged slot is never used again, and the program goes on.
    Report,
}

/// Which ranges the C library checks in calls of `memcpy`, `strcpy`, `read` and their like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckCopies {
    /// None: the calls go straight to libc.
    Off,
    /// The buffers that are written.
    Writes,
    /// Every buffer, whether it is written or read.
    All,
    /// The buffers that are written, reads of over 32 bytes, and all buffers that are output.
    Most,
}

/// Which end of an isolated block touches a guard page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuardSide {
    /// Its end, which stops accesses beyond it.
    After,
    /// Its start, which stops accesses before it.
    Before,
}

/// A switch that is no option itself, and so doesn't make two sets of options differ.
#[derive(Clone, Copy, Debug, Eq)]
struct Uncompared(bool);

impl PartialEq for Uncompared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// When an option can be set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// At any time.
    Live,
    /// When a heap is created, because it shapes the heap's slots.
    Shape,
    /// When the process starts.
    Process,
}

/// A row of the list.
pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) kind: Kind,
    pub(super) scope: Scope,
}

/// Turns the parser's number into a field's type. `Kind` has checked its range.
macro_rules! narrow {
    (bool, $n:expr) => {
        $n != 0
    };
    (OnFault, $n:expr) => {
        if $n == OnFault::Abort as usize { OnFault::Abort } else { OnFault::Report }
    };
    (CheckCopies, $n:expr) => {
        [CheckCopies::Off, CheckCopies::Writes, CheckCopies::All, CheckCopies::Most][$n % 4]
    };
    (GuardSide, $n:expr) => {
        [GuardSide::After, GuardSide::Before][$n % 2]
    };
    (Preset, $n:expr) => {
        [Preset::Light, Preset::Default, Preset::Strict, Preset::Debug, Preset::Fast][$n % 5]
    };
    ($integer:ident, $n:expr) => {
        $n as $integer
    };
}

macro_rules! options {
    (
        numbers { $(
            #[doc = $doc:literal]
            $name:ident $(, $with:ident)?: $type:ident = $default:expr, $kind:expr, $scope:ident;
        )* }
        paths { $(#[doc = $path_doc:literal] $path:ident, $with_path:ident = $file:literal;)* }
    ) => {
        /// The settings of a heap.
        ///
        /// Each option has a getter, a `const` builder and a key of the same name for
        /// [`parse`](Self::parse) and `SLIMGUARD_OPTIONS`.
        ///
        /// ```
        /// use slimguard::{OnFault, Options, Preset};
        ///
        /// const OPTIONS: Options =
        ///     Options::new().with_preset(Preset::Strict).with_on_fault(OnFault::Report);
        /// assert_eq!(Options::new().parse("on-fault=report, preset=strict"), Ok(OPTIONS));
        /// ```
        ///
        /// # Panics
        /// A builder panics if its value is out of range, which in a constant is a compile error.
        /// Use [`parse`](Self::parse) for values that come from outside the program.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Options {
            $(pub(crate) $name: $type,)*
            $(pub(crate) $path: Path,)*
            /// Whether `explain_segv` was set by name, and not only by a preset.
            names_explain_segv: Uncompared,
        }

        /// An index into `KEYS`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "each is named as its key")]
        pub(crate) enum Id { $($name,)* $($path,)* }

        pub(crate) const IDS: &[Id] = &[$(Id::$name,)* $(Id::$path,)*];
        pub(super) const NAMES: &[&str] = &[$(stringify!($name),)* $(stringify!($path),)*];
        pub(super) const KEYS: &[Key] = &[
            $(Key { name: stringify!($name), summary: $doc, kind: $kind, scope: Scope::$scope },)*
            $(Key {
                name: stringify!($path),
                summary: $path_doc,
                kind: Kind::Path,
                scope: Scope::Process,
            },)*
        ];

        impl Options {
            pub(crate) const DEFAULT: Self = Self {
                $($name: $default,)*
                $($path: Path::new($file).unwrap(),)*
                names_explain_segv: Uncompared(false),
            };

            $(
                #[doc = $doc]
                pub const fn $name(&self) -> $type {
                    self.$name
                }

                $(
                    #[doc = $doc]
                    #[must_use]
                    pub const fn $with(mut self, value: $type) -> Self {
                        assert!(
                            Id::$name.key().kind.allows(value as usize),
                            concat!("slimguard: ", stringify!($name), " is out of range"),
                        );
                        self.$name = value;
                        self.names_explain_segv.0 |= matches!(Id::$name, Id::explain_segv);
                        self
                    }
                )?
            )*

            $(
                #[doc = $path_doc]
                pub const fn $path(&self) -> Option<&[u8]> {
                    self.$path.get()
                }

                #[doc = $path_doc]
                #[must_use]
                pub const fn $with_path(mut self, path: &str) -> Self {
                    self.$path = Path::new(path.as_bytes())
                        .expect("slimguard: a path has at most 255 bytes, and no NUL");
                    self
                }
            )*

            pub(crate) fn value(&self, id: Id) -> Value<'_> {
                match id {
                    $(Id::$name => Value::Number(id.key().kind, self.$name as usize),)*
                    $(Id::$path => Value::Path(&self.$path),)*
                }
            }

            /// Returns whether `text` is a value of this option.
            pub(super) const fn set(&mut self, id: Id, text: &[u8]) -> bool {
                match id {
                    $(Id::$name => match id.key().kind.parse(text) {
                        Some(number) => self.$name = narrow!($type, number),
                        None => return false,
                    },)*
                    $(Id::$path => match Path::new(text) {
                        Some(path) => self.$path = path,
                        None => return false,
                    },)*
                }
                self.names_explain_segv.0 |= matches!(id, Id::explain_segv);
                true
            }
        }
    };
}

options! {
    numbers {
        /// The preset that the other options started from.
        preset: Preset = Preset::Default, Kind::PRESET, Live;
        /// Bits of randomness in the address of each small block.
        entropy, with_entropy: u8 = 8, Kind::Count(15), Shape;
        /// A freed slot waits among up to 2^this others of its size, and leaves at random.
        reuse_delay, with_reuse_delay: u8 = 8, Kind::Count(15), Shape;
        /// Get that entropy from distinct slots alone, never from offsets within a slot.
        full_pools, with_full_pools: bool = false, Kind::Switch, Shape;
        /// Data pages for each guard page, on average; 0 is no guard pages.
        guard_interval, with_guard_interval: u32 = 10, Kind::Count(65535), Shape;
        /// Make guard pages with guard regions where Linux has them; off suits gcore, CRIU and rr.
        guard_regions, with_guard_regions: bool = true, Kind::Switch, Process;
        /// One slot in this many is never used; 0 is none.
        overprovision, with_overprovision: u32 = 0, Kind::OneIn(65535), Shape;
        /// Put canaries before and after each block.
        canary, with_canary: bool = true, Kind::Switch, Shape;
        /// At each free, check the canaries of four adjacent blocks too.
        check_neighbors, with_check_neighbors: bool = false, Kind::Switch, Live;
        /// Zero each block when it is freed.
        wipe, with_wipe: bool = true, Kind::Switch, Live;
        /// Bytes of a freed block that are checked for writes when its slot is reused.
        verify, with_verify: usize = 256, Kind::SizeOrAll, Live;
        /// Bytes of emptied slabs that are kept inaccessible before reuse.
        quarantine, with_quarantine: usize = 0, Kind::ANY_SIZE, Live;
        /// In C and C++, check the size and the family (malloc, new or new array) at each free.
        check_delete, with_check_delete: bool = false, Kind::Switch, Live;
        /// In C and C++, stop a call such as memcpy or read that would leave its block.
        check_copies, with_check_copies: CheckCopies = CheckCopies::Most, Kind::COPIES, Process;
        /// Return empty pages to the kernel.
        release, with_release: bool = true, Kind::Switch, Live;
        /// Blocks of this size or more get a guarded mapping of their own.
        large_threshold, with_large_threshold: usize = 128 * KIB, Kind::Size(1, 128 * KIB), Live;
        /// The most arenas that threads spread over; 0 is one for each CPU.
        arenas, with_arenas: u32 = 0, Kind::Count(64), Shape;
        /// After a report, abort, or block the call and go on.
        on_fault, with_on_fault: OnFault = OnFault::Abort, Kind::ON_FAULT, Live;
        /// Explain a SIGSEGV on a guard page or a freed block, then pass the signal on.
        explain_segv, with_explain_segv: bool = false, Kind::Switch, Process;
        /// Fill new blocks with junk, to expose reads of uninitialised memory.
        junk, with_junk: bool = false, Kind::Switch, Live;
        /// A random one in this many blocks ends at a guard page of its own; 0 is none.
        isolate, with_isolate: u32 = 0, Kind::Count(u32::MAX as usize), Live;
        /// The most memory that isolation adds; 0 is a quarter of what is available.
        isolate_limit, with_isolate_limit: usize = 0, Kind::ANY_SIZE, Live;
        /// Put an isolated block's guard page after its end, or before its start.
        guard, with_guard: GuardSide = GuardSide::After, Kind::SIDE, Live;
        /// In C and C++, put an isolated block's last byte against its guard page, even if that misaligns it.
        exact, with_exact: bool = false, Kind::Switch, Live;
        /// With on_fault=report, go on after a SIGSEGV on an isolated block; what is read there is zero.
        resume_segv, with_resume_segv: bool = false, Kind::Switch, Live;
        /// Check every canary and freed slot at exit.
        check_at_exit, with_check_at_exit: bool = false, Kind::Switch, Live;
        /// The most bytes that the heap hands out; 0 is no limit.
        limit, with_limit: usize = 0, Kind::ANY_SIZE, Live;
        /// Refuse every later change to the options.
        lock, with_lock: bool = false, Kind::Switch, Live;
        /// Frames recorded for each allocation and free.
        stack_depth, with_stack_depth: u8 = 0, Kind::Count(64), Live;
        /// Write the statistics at exit.
        stats, with_stats: bool = false, Kind::Switch, Live;
        /// The signal that writes the statistics and the live blocks; 0 is none.
        stats_signal, with_stats_signal: u8 = 0, Kind::Signal, Process;
        /// Record where blocks are allocated, and report leaks at exit.
        leaks, with_leaks: bool = false, Kind::Switch, Live;
        /// The signal that writes a leak report; 0 is none.
        leaks_signal, with_leaks_signal: u8 = 0, Kind::Signal, Process;
        /// The most reports of faults in 10 seconds; 0 is no limit.
        report_limit, with_report_limit: u32 = 20, Kind::Count(u32::MAX as usize), Process;
        /// The most reports of faults that have the same kind and stacks; 0 is no limit.
        repeat_limit, with_repeat_limit: u32 = 0, Kind::Count(u32::MAX as usize), Process;
        /// Add the command line to reports of faults and leaks.
        show_command, with_show_command: bool = false, Kind::Switch, Process;
        /// Record every call.
        trace, with_trace: bool = false, Kind::Switch, Live;
        /// Sample blocks, for a profile of the stacks that hold memory.
        profile, with_profile: bool = false, Kind::Switch, Live;
        /// The mean bytes from one sample to the next; 1 records every block.
        profile_interval, with_profile_interval: usize = 512 * KIB, Kind::Size(1, 1024 * MIB), Live;
        /// Write the profile whenever the peak has grown by this many percent; 0 is never.
        profile_growth, with_profile_growth: u32 = 10, Kind::Count(1000), Process;
        /// The signal that writes the profile; 0 is none.
        profile_signal, with_profile_signal: u8 = 0, Kind::Signal, Process;
        /// Read the options in the environment at start-up.
        environment, with_environment: bool = true, Kind::Switch, Process;
        /// Write one line at start-up, to confirm that slimguard is in use.
        verbose, with_verbose: bool = false, Kind::Switch, Process;
        /// List the options and their values at start-up.
        help, with_help: bool = false, Kind::Switch, Process;
    }
    paths {
        /// The file that gets all messages in place of standard error; %p is the process id.
        log, with_log = b"";
        /// The file that the trace streams to; %p is the process id.
        trace_file, with_trace_file = b"";
        /// The file for the profile; %p is the process id, and an empty path is no file.
        profile_file, with_profile_file = b"slimguard.%p.profile";
    }
}

impl Id {
    pub(crate) const fn key(self) -> &'static Key {
        &KEYS[self as usize]
    }
}

impl Options {
    /// The `default` preset, with any defaults that `SLIMGUARD_DEFAULT_OPTIONS` set when the crate
    /// was built.
    pub const fn new() -> Self {
        BUILT_IN
    }

    /// Sets every defence as `preset` has it, so call this before the other builders.
    ///
    /// Options that are no defence, such as `log`, `limit` and `leaks`, keep their values.
    #[must_use]
    pub const fn with_preset(mut self, preset: Preset) -> Self {
        self.apply_preset(preset);
        self
    }

    pub(super) const fn apply_preset(&mut self, preset: Preset) {
        let default = &Self::DEFAULT;
        let light = matches!(preset, Preset::Light);
        let debug = matches!(preset, Preset::Debug);
        let strict = debug || matches!(preset, Preset::Strict);
        self.preset = preset;
        self.entropy = if matches!(preset, Preset::Fast) { 0 } else { default.entropy };
        self.reuse_delay = default.reuse_delay;
        self.canary = default.canary;
        self.release = default.release;
        self.large_threshold = default.large_threshold;
        self.on_fault = default.on_fault;

        self.wipe = !light;
        self.verify = match preset {
            Preset::Light => 0,
            Preset::Default | Preset::Fast => default.verify,
            Preset::Strict | Preset::Debug => usize::MAX,
        };

        self.full_pools = strict;
        self.guard_interval = if strict { 2 } else { default.guard_interval };
        self.overprovision = if strict { 8 } else { 0 };
        self.check_neighbors = strict;
        self.quarantine = if strict { 32 * MIB } else { 0 };
        self.check_delete = strict;
        self.check_copies = match preset {
            Preset::Light | Preset::Fast => CheckCopies::Off,
            Preset::Default => default.check_copies,
            Preset::Strict | Preset::Debug => CheckCopies::All,
        };

        self.isolate = debug as u32;
        self.stack_depth = if debug { 16 } else { 0 };
        self.explain_segv = debug;
        self.junk = debug;
        self.check_at_exit = debug;
    }

    /// Whether a process that starts with these options explains a `SIGSEGV`. One that collects its faults
    /// does unless it was told not to, since a guard page would otherwise end it without a word.
    pub(crate) fn explains_segv(&self) -> bool {
        let collects_faults = self.on_fault == OnFault::Report || self.log().is_some();
        self.explain_segv || collects_faults && !self.names_explain_segv.0
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// Every option as `key=value`, each value as [`get`](Options::get) shows it.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        IDS.iter().try_for_each(|&id| {
            let comma = if id as usize == 0 { "" } else { "," };
            write!(f, "{comma}{}={}", id.key().name, self.value(id))
        })
    }
}
