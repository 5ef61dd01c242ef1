//! From the leak reports of many processes to one finding for each stack.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::report::{Amount, LeakReport, Process};
use crate::sites::{self, Line, Wrappers};
use crate::suppress::{Finding, Suppressions};
use crate::symbols::{Place, Symbols};
use crate::text::{self, BAD, BOLD, SOURCE};

/// Lost blocks whose stacks are the same from the site outwards.
pub struct Blocks {
    pub amount: Amount,
    pub site: Place,
    pub stack: Vec<Place>,
}

/// Blocks that were lost directly, and all that was lost with them.
pub struct Leak {
    pub direct: Blocks,
    pub indirect: Vec<Blocks>,
    /// All the stacks of the directly lost blocks.
    pub stacks: BTreeSet<Vec<Place>>,
    /// How many other leaks were merged into it, for having its site.
    pub others: u64,
    /// The first that had it.
    pub process: Process,
}

#[derive(Default)]
pub struct Leaks {
    /// Largest first.
    pub found: Vec<Leak>,
    pub lost: Amount,
    pub suppressed: Amount,
    pub reachable: Amount,
    pub processes: usize,
}

/// A stack from its site outwards.
type Key = Vec<Place>;

impl Blocks {
    fn none(key: &Key, stack: &[Place]) -> Self {
        let site = key.first().cloned().unwrap_or_default();
        Self { amount: Amount::default(), site, stack: stack.to_vec() }
    }
}

impl Leak {
    pub fn indirect_amount(&self) -> Amount {
        let mut sum = Amount::default();
        self.indirect.iter().for_each(|blocks| sum.add(blocks.amount));
        sum
    }

    pub fn amount(&self) -> Amount {
        let mut sum = self.indirect_amount();
        sum.add(self.direct.amount);
        sum
    }
}

impl Leaks {
    pub fn new(
        reports: &[LeakReport],
        suppressions: &mut Suppressions,
        wrappers: &Wrappers,
        symbols: &mut Symbols,
    ) -> Self {
        // A Rust program that has its own slimguard reports twice.
        let pids: BTreeSet<_> = reports.iter().map(|report| report.process.pid).collect();
        let mut leaks = Self { processes: pids.len(), ..Self::default() };
        let mut merged = BTreeMap::<Key, (Leak, BTreeMap<Key, Blocks>)>::new();
        for report in reports {
            let mut own = Suppressions::of_program(&report.suppressions);
            let mut hide = |finding: Finding| suppressions.hide(finding) | own.hide(finding);
            leaks.lost.add(report.lost);
            leaks.reachable.add(report.reachable);
            let stacks =
                Vec::from_iter(report.groups.iter().map(|g| symbols.resolve_stack(&g.frames)));
            let keys = Vec::from_iter(stacks.iter().map(|stack| wrappers.outside(stack)));
            let mut is_shown = vec![false; keys.len()];
            for (at, group) in report.groups.iter().enumerate() {
                let (mut direct, key, stack) = (group.amount, &keys[at], &stacks[at]);
                group.indirect.iter().for_each(|&(amount, _)| direct.subtract(amount));
                is_shown[at] =
                    direct.blocks != 0 && !hide(Finding::Leak { is_direct: true, stack });
                if is_shown[at] {
                    let (leak, _) = merged.entry(key.clone()).or_insert_with(|| {
                        let (direct, process) = (Blocks::none(key, stack), report.process.clone());
                        let (indirect, stacks, others) = Default::default();
                        (Leak { direct, indirect, stacks, others, process }, BTreeMap::new())
                    });
                    leak.direct.amount.add(direct);
                    leak.stacks.insert(stack.clone());
                } else {
                    leaks.suppressed.add(direct);
                }
            }
            for (at, group) in report.groups.iter().enumerate() {
                let (key, stack) = (&keys[at], &stacks[at]);
                for &(amount, through) in &group.indirect {
                    let is_hidden = hide(Finding::Leak { is_direct: false, stack });
                    match merged.get_mut(&keys[through]).filter(|_| is_shown[through] && !is_hidden)
                    {
                        Some((_, held)) => {
                            let blocks = held.entry(key.clone());
                            blocks.or_insert_with(|| Blocks::none(key, stack)).amount.add(amount);
                        }
                        None => leaks.suppressed.add(amount),
                    }
                }
            }
        }
        leaks.lost.subtract(leaks.suppressed);
        for (mut leak, held) in merged.into_values() {
            leak.indirect = held.into_values().collect();
            leak.indirect.sort_by_key(|blocks| Reverse(blocks.amount));
            leaks.found.push(leak);
        }
        leaks.found.sort_by_cached_key(|leak| Reverse(leak.amount()));
        leaks
    }

    /// Leaves one leak for each site, with the stack that lost the most.
    pub fn merge_by_site(&mut self) {
        sites::merge(
            &mut self.found,
            |leak| Line::of(&leak.direct.site),
            |first, other| {
                first.direct.amount.add(other.direct.amount);
                first.indirect.extend(other.indirect);
                first.others += 1;
            },
        );
        self.found.sort_by_cached_key(|leak| Reverse(leak.amount()));
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for leak in &self.found {
            let (amount, site) = (leak.amount(), &leak.direct.site);
            text +=
                &format!("{BAD}slimguard: lost {amount}{BAD:#} from {SOURCE}{site}{SOURCE:#}\n");
            if !leak.indirect.is_empty() {
                text += &format!("    {} directly, allocated at:\n", leak.direct.amount);
            }
            for (i, place) in leak.direct.stack.iter().enumerate() {
                text += &format!("      #{i} {place}\n");
            }
            if leak.others != 0 {
                let others = text::count(leak.others, "other stack");
                text +=
                    &format!("    and from {others} with this site, which --wrapper tells apart\n");
            }
            // The JSON has their stacks.
            let mut sites = BTreeMap::<&Place, Amount>::new();
            leak.indirect.iter().for_each(|b| sites.entry(&b.site).or_default().add(b.amount));
            let mut sites = Vec::from_iter(sites);
            sites.sort_by_key(|&(_, amount)| Reverse(amount));
            for (site, amount) in sites {
                text += &format!("    {amount} indirectly, from {site}\n");
            }
        }
        let Self { lost, suppressed, reachable, processes, .. } = self;
        text + &format!(
            "{BOLD}slimguard: {lost} lost{BOLD:#}, {suppressed} suppressed, {reachable} still \
             reachable (processes checked: {processes})\n"
        )
    }
}
