//! Findings: the few things in a profile that are most worth looking at, each as a sentence.
//!
//! The [`Survey`] attributes each path to one of the user's functions. The [`Basis`] is the time that somebody waited for,
//! in the slices that the breakdown is also made of. Each rule sums those in its own way.

mod basis;
mod breakdown;
mod finding;
mod held;
mod operations;
mod outliers;
mod path_info;
mod patterns;
mod slices;
mod spent;
mod survey;

use std::cmp::Reverse;
use std::sync::Arc;

use yrs_model::{Clock, CodeFilter, Measure, NONE, Profile, TimeKind};

use crate::units::count;
use basis::Basis;
use slices::Slice;
use spent::TimeSpent;
use survey::{Sums, Survey, time};

pub use breakdown::{BreakdownRow, breakdown};
pub use finding::{Evidence, Finding, Kind};

const MOST_FINDINGS: usize = 5;
const NOTABLE_WAIT_NS: u128 = 100_000_000;

/// The largest gain first. The filter's packages, if it has any, are taken as the user's own code.
pub fn find(profile: &Arc<Profile>, filter: &CodeFilter) -> Vec<Finding> {
    let profile = profile.for_reading(false);
    let survey = Survey::new(&profile, filter).scaled_to_all_requests();
    let basis = Basis::new(&survey);
    let blamer = held::Blamer::new(&survey, &basis);
    let mut found = patterns::blocking(&survey, basis.whole);
    let for_short_steps = blamer.add_waits_for_loops(&mut found);
    let in_the_way = computing_in_the_way(&survey, &basis, for_short_steps);
    found.extend(busy_loop(
        &survey,
        &basis,
        for_short_steps - in_the_way.iter().map(|it| it.time).sum::<f64>(),
    ));
    let spent = TimeSpent::new(&survey, &basis, &[&basis.slices[..], &in_the_way].concat());
    found.extend([TimeKind::Lock, TimeKind::Queued].into_iter().flat_map(|it| blamer.findings(it)));
    found.extend(blamer.gil());
    let repeated = operations::repeated(&survey, &basis);
    found.extend(repeated_calls(&survey, &basis, &repeated));
    found.extend(
        [patterns::sequential(&survey), patterns::imbalance(&survey)].into_iter().flatten(),
    );
    found.extend([Kind::Gc, Kind::Imports].into_iter().filter_map(|it| spent.overall(it)));
    let is_enough = |it: &Finding| it.gain >= it.kind.least(basis.whole);
    found.retain(is_enough);
    found.extend(repeated);
    let explained = |function| found.iter().map(|it| it.explained(function)).sum();
    // An imbalance finding already says how long its function took.
    let is_news = |plain: &Finding| {
        !found.iter().any(|it| it.kind == Kind::Imbalance && it.function == plain.function)
    };
    let plain: Vec<_> =
        spent.by_function(explained).into_iter().filter(is_enough).filter(is_news).collect();
    found.extend(plain);
    found.sort_by_key(|it| (Reverse(it.gain.min(basis.whole) as u128), it.kind));
    // An outlier says when the time goes, so it follows the first finding, which says on what.
    let outliers = outliers::outliers(&survey).into_iter().filter(is_enough);
    if let Some(outlier) = outliers.max_by(|a, b| a.gain.total_cmp(&b.gain)) {
        let after = found.iter().filter(|it| it.gain >= outlier.gain).count().max(1);
        let gain = found.first().map_or(outlier.gain, |it| it.gain.min(outlier.gain));
        found.insert(after.min(found.len()), Finding { gain, ..outlier });
    }
    for finding in &mut found {
        finding.gain = finding.gain.min(basis.whole);
    }
    // These say nothing about what the program's work is slowed by, so they come last.
    let start_up = TimeSpent::new(&survey, &basis, &basis.start_up).overall(Kind::Imports);
    let start_up =
        start_up.map(|it| Finding { text: format!("Outside requests: {}", it.text), ..it });
    found.extend(start_up.into_iter().chain(spent.overall(Kind::Preempted)).filter(is_enough));
    found.truncate(MOST_FINDINGS);
    if let Some((recorded, all)) = profile.sample_size() {
        let source = format!(" Estimated from {} of {} requests.", count(recorded), count(all));
        found.iter_mut().filter(|it| it.kind != Kind::Outlier).for_each(|it| it.text += &source);
    }
    found
}

/// The calls round a repeated operation are repeated too, but the operation says more. And where one slow operation is
/// among many fast ones, making fewer calls would not gain its time.
fn repeated_calls(survey: &Survey, basis: &Basis, of_operations: &[Finding]) -> Option<Finding> {
    let found = patterns::repeated(survey)?;
    let is_said = |it: &Finding| it.function == found.function && it.gain > found.gain / 4.0;
    let mut operations = Sums::default();
    for slice in basis
        .slices
        .iter()
        .filter(|it| it.info.operation != NONE && found.explained(it.info.owner) > 0.0)
    {
        operations.add(slice.info.operation, slice.time);
    }
    let gain = found.gain - operations.largest().map_or(0.0, |it| it.1);
    (!of_operations.iter().any(is_said)).then_some(Finding { gain, ..found })
}

/// Work that `waited` for many short steps of its loop was held up by the computing that is on no critical path.
fn computing_in_the_way<'a>(survey: &Survey<'a>, basis: &Basis<'a>, waited: f64) -> Vec<Slice<'a>> {
    let (mut counted, mut all) = (Sums::default(), Sums::default());
    for slice in basis.slices.iter().filter(|it| it.kind == TimeKind::Cpu) {
        counted.add(slice.info.owner, slice.time);
    }
    let on_loops =
        survey.paths().filter(|it| waited > 0.0 && (it.info.work != NONE || it.info.is_in_server));
    let mut slices: Vec<_> = on_loops
        .flat_map(|it| slices::of_path(survey, &it))
        .filter(|it| it.kind == TimeKind::Cpu)
        .collect();
    for slice in &slices {
        all.add(slice.info.owner, slice.time);
    }
    for slice in &mut slices {
        slice.time *= (1.0 - counted.get(slice.info.owner) / all.get(slice.info.owner)).max(0.0);
    }
    let share = (waited / slices.iter().map(|it| it.time).sum::<f64>().max(1.0)).min(1.0);
    slices.into_iter().map(|it| it.scaled(share)).collect()
}

fn busy_loop(survey: &Survey, basis: &Basis, waited: f64) -> Option<Finding> {
    let (spent, share) = (time(waited), basis.share(waited));
    let text = format!(
        "Work waited {spent} for its turn on a busy event loop {share}; no one step was long."
    );
    let mut partitions = Sums::default();
    for slice in basis.slices.iter().filter(|it| it.kind == TimeKind::Loop) {
        partitions.add(slice.partition, slice.time);
    }
    let found = Finding::new(Kind::Queued, None, waited, text).in_tag(survey.main_tag(&partitions));
    (waited > basis.whole / 2.0).then_some(found)
}

/// Whether the profile's tagged blocks are requests or jobs, and not the steps of a script.
pub fn is_service(profile: &Profile) -> bool {
    Survey::new(profile, &CodeFilter::default()).has_requests
}

/// The sentence to show when there are no findings.
pub fn why_none(profile: &Profile) -> String {
    let text = match profile.missing_paths() {
        Some(why) => &format!("No findings, since they need call paths: {why}."),
        None if profile.partitions.is_empty() => "No findings: nothing was recorded.",
        None if total_wait(profile) < NOTABLE_WAIT_NS => {
            "No findings: nothing took long enough to stand out."
        }
        None => {
            "No findings: the waiting is idle, as a worker's is between jobs. The tree shows where."
        }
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
