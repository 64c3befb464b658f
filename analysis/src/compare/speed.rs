//! How much slower the host ran in one run than in the other.
//!
//! A neighbour on the same core or caches slows all code that computes, and shows in no part of a call. A change in the
//! job seldom slows all of it. So each function's unrelated fellows witness the host's speed.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::RunProfile;
use super::noise::{MedianEstimate, running_share, spread};
use super::profile::FunctionProfile;

/// Those with the most time are asked, if there are enough that no single one decides.
const MOST_WITNESSES: usize = 32;
const LEAST_WITNESSES: usize = 2;
const LEAST_CALLS: u64 = 10;
/// On a host of steady speed, most calls that do the same work are spread less than this.
const UNSTEADY_SPREAD: f64 = 0.035;

pub struct HostSpeed<'a> {
    witnesses: Vec<Witness<'a>>,
}

struct Witness<'a> {
    name: &'a str,
    /// The logarithm of the ratio of its medians.
    change: f64,
    /// In the run where it is wider.
    spread: f64,
    inner: Vec<&'a str>,
}

impl<'a> HostSpeed<'a> {
    pub fn of(base: &HashMap<&str, &FunctionProfile>, new: &'a RunProfile) -> Self {
        let computes = |it: &FunctionProfile| it.all.calls >= LEAST_CALLS && running_share(it) > 0.9;
        let both = new.functions().filter_map(|(name, after)| Some((name, *base.get(name)?, after)));
        let mut both: Vec<_> =
            both.filter(|(_, before, after)| computes(before) && computes(after)).collect();
        both.sort_by_key(|(name, before, _)| (Reverse(before.all.total_ns), *name));
        let witness = |(name, before, after): (&'a str, &FunctionProfile, &FunctionProfile)| Witness {
            name,
            change: MedianEstimate::undisturbed(before, 0.0).change(MedianEstimate::undisturbed(after, 0.0)),
            spread: spread(before).max(spread(after)),
            inner: after.inner.keys().map(|id| new.run.name(*id)).collect(),
        };
        Self { witnesses: both.into_iter().take(MOST_WITNESSES).map(witness).collect() }
    }

    /// A virtual machine's neighbours cause no wait for a core, but they spread the calls of most functions.
    pub fn is_unsteady(&self) -> bool {
        self.witnesses.iter().filter(|it| it.spread > UNSTEADY_SPREAD).count() * 2 > self.witnesses.len()
    }

    /// The median change of the others, without the function's caller and callees, which would change with it.
    pub fn beside(&self, name: &str) -> Option<f64> {
        let own = self.witnesses.iter().find(|it| it.name == name);
        let is_related = |it: &&Witness<'_>| {
            it.name == name || it.inner.contains(&name) || own.is_some_and(|own| own.inner.contains(&it.name))
        };
        let mut changes: Vec<_> =
            self.witnesses.iter().filter(|it| !is_related(it)).map(|it| it.change).collect();
        changes.sort_by(f64::total_cmp);
        let count = changes.len();
        (count >= LEAST_WITNESSES).then(|| f64::midpoint(changes[(count - 1) / 2], changes[count / 2]))
    }
}
