//! Keeps a program that goes on after faults from flooding its log.

use crate::options::Options;
use crate::startup;
use crate::sync::{AtomicU64, Relaxed};

pub(super) const WINDOW_SECONDS: u64 = 10;
pub(super) const REPORTS_PER_WINDOW: u64 = Options::DEFAULT.report_limit as u64;

/// The faults so far, whether or not they were reported.
pub(super) static COUNT: AtomicU64 = AtomicU64::new(0);
pub(super) static LIMIT: Limit = Limit::new();

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Write the report, and say how many before it were not written.
    Write {
        withheld: u64,
    },
    /// Say that reports stop here.
    FirstWithheld,
    Withheld,
}

pub(super) struct Limit {
    /// When the current window ends.
    end: AtomicU64,
    /// The faults in this window.
    seen: AtomicU64,
    withheld: AtomicU64,
}

impl Limit {
    pub(super) const fn new() -> Self {
        Self { end: AtomicU64::new(0), seen: AtomicU64::new(0), withheld: AtomicU64::new(0) }
    }

    pub(super) fn admit(&self, now: u64) -> Verdict {
        let end = self.end.load(Relaxed);
        if now >= end
            && self.end.compare_exchange(end, now + WINDOW_SECONDS, Relaxed, Relaxed).is_ok()
        {
            self.seen.store(0, Relaxed);
        }
        let earlier = self.seen.fetch_add(1, Relaxed);
        let most = startup::process().map_or(REPORTS_PER_WINDOW, |o| o.report_limit.into());
        if earlier < most || most == 0 {
            return Verdict::Write { withheld: self.withheld.swap(0, Relaxed) };
        }
        self.withheld.fetch_add(1, Relaxed);
        if earlier == most { Verdict::FirstWithheld } else { Verdict::Withheld }
    }

    pub(super) fn reset(&self) {
        self.end.store(0, Relaxed);
        self.withheld.store(0, Relaxed);
    }
}
