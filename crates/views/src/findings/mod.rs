//! Findings: the few things in a profile that are most worth looking at, each as a sentence.
//!
//! The [`Survey`] attributes all time to the user's functions, and weighs it by how much of it was on a
//! critical path. Each rule sums those weights in its own way.

mod finding;
mod held;
mod path_info;
mod patterns;
mod spent;
mod stages;
mod survey;

use std::cmp::Reverse;
use std::sync::Arc;

use yrs_model::{Cause, Clock, CodeFilter, Measure, Profile};

use survey::Survey;

pub use finding::{Finding, Kind};

const MOST_FINDINGS: usize = 5;
const NOTABLE_WAIT_NS: u128 = 100_000_000;

/// The largest gain first. The filter's packages, if it has any, are taken as the user's own code.
pub fn find(profile: &Arc<Profile>, filter: &CodeFilter) -> Vec<Finding> {
    let profile = profile.for_reading(false);
    let survey = Survey::new(&profile, filter);
    let spent = spent::TimeSpent::new(&survey);
    let is_enough = |it: &Finding| it.gain >= it.kind.least(spent.whole);
    let mut found = held::findings(&survey);
    found.extend(patterns::blocking(&survey, spent.whole));
    found.extend(patterns::repeated(&survey));
    found.extend(patterns::imbalance(&survey));
    found.extend(spent.overall());
    found.retain(is_enough);
    let explained = |kind, function| found.iter().map(|it| it.explained(kind, function)).sum();
    // An imbalance finding already says how long its function took.
    let is_news = |plain: &Finding| {
        !found.iter().any(|it| it.kind == Kind::Imbalance && it.function == plain.function)
    };
    let plain: Vec<_> =
        spent.by_function(explained).into_iter().filter(is_enough).filter(is_news).collect();
    found.extend(plain);
    found.sort_by_key(|it| (Reverse(it.gain as u128), it.kind));
    found.truncate(MOST_FINDINGS);
    for finding in &mut found {
        finding.gain = finding.gain.min(spent.whole);
    }
    found
}

/// The sentence to show when there are no findings.
pub fn why_none(profile: &Profile) -> String {
    let text = match profile.missing_paths() {
        Some(why) => &format!("No findings, since they need call paths: {why}."),
        None if profile.partitions.is_empty() => "No findings: nothing was recorded.",
        None if total_wait(profile) < NOTABLE_WAIT_NS => {
            "No findings: nothing took long enough to stand out."
        }
        None if !profile.has(Cause::Io.own()) => {
            "No findings, but the causes of its waiting were not recorded."
        }
        None => "No findings: the waiting is idle, or not in your code. The tree shows where.",
    };
    text.into()
}

fn total_wait(profile: &Profile) -> u128 {
    let paths = profile.partitions.iter().flat_map(|(_, partition)| &partition.paths);
    paths.filter_map(|it| it.totals().get(Measure::WaitOwn, Clock::Wall)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use yrs_model::testing::random_profile;

    /// A call that began before recording did has time but no count, so any count can go with any time.
    #[test]
    fn functions_with_few_calls_or_none_have_finite_findings() {
        let mut gains = Vec::new();
        for seed in 0..200 {
            let (mut profile, mut random) = (random_profile(seed), fastrand::Rng::with_seed(seed));
            for path in profile.partitions.iter_mut().flat_map(|it| &mut it.1.paths) {
                let mut values = path.values.dense();
                values[Measure::Calls] = random.u64(..3);
                path.values = values.into();
            }
            let found = find(&Arc::new(profile), &CodeFilter::default());
            gains.extend(found.iter().map(|it| it.gain));
        }
        assert!(!gains.is_empty());
        gains.retain(|it| !(0.0..f64::INFINITY).contains(it));
        assert_eq!(gains, [0.0; 0]);
    }
}
