//! The top call sites, as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::View;
use super::stacks::{Amount, Stacks};
use crate::symbols::Place;
use crate::text;

struct Site<'a> {
    amount: Amount,
    /// The stack that has the most, and how much.
    largest: (Amount, &'a [usize]),
}

/// Shares are of what the sites that grew have, so that those that shrank push none past 100%.
pub fn write(stacks: &Stacks, view: View, top: usize, with_stacks: bool) -> String {
    let mut by_place = BTreeMap::new();
    for (stack, amount) in stacks.iter().map(|(stack, amount)| (stack, amount(view))) {
        let place = stacks.site(stack).1;
        let largest = (amount, stack);
        let site = by_place.entry(place).or_insert(Site { amount: Amount::default(), largest });
        site.amount += amount;
        site.largest = site.largest.max(largest);
    }
    let mut sites = Vec::from_iter(by_place);
    sites.retain(|(_, site)| site.amount != Amount::default());
    sites.sort_by_key(|(_, site)| Reverse(site.amount));
    let (grown, shrunk) = sites.split_at(sites.partition_point(|s| s.1.amount > Amount::default()));
    let (listed, others) =
        grown.split_at(if top == 0 { grown.len() } else { top.min(grown.len()) });

    let sum = |sites: &[(Place, Site)]| {
        let mut sum = Amount::default();
        sites.iter().for_each(|(_, site)| sum += site.amount);
        sum
    };
    let whole = sum(grown).bytes;
    let row = |amount: Amount, has_share: bool, name: &str| {
        let share = match has_share && whole > 0 {
            true => format!("{:.1}%", 100.0 * amount.bytes as f64 / whole as f64),
            false => String::new(),
        };
        format!("{:>15} {share:>7} {:>12}  {name}\n", amount.bytes, amount.blocks())
    };
    let mut table = "          bytes   share       blocks  call site\n".to_owned();
    for (place, site) in listed {
        table += &row(site.amount, true, &place.to_string());
        for (i, place) in stacks.places(site.largest.1).filter(|_| with_stacks).enumerate() {
            table += &format!("      #{i} {place}\n");
        }
    }
    if !others.is_empty() {
        table += &row(sum(others), true, &text::count(others.len() as u64, "other site"));
    }
    if !shrunk.is_empty() {
        let name = format!("{} that shrank", text::count(shrunk.len() as u64, "site"));
        table += &row(sum(shrunk), false, &name);
    }
    table + &row(sum(&sites), false, "total")
}
