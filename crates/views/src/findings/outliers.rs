//! Finds tags whose slowest requests take far longer than their usual ones, and what those are slow in.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::{FunctionId, Histogram, LEAST_LONG_NS, Measure, Scope, Tag};

use super::finding::{Evidence, Finding, Kind};
use super::slices;
use super::survey::{Survey, time};
use crate::units::count;

/// A request is slow if it takes this many times the median.
const FACTOR: u64 = 5;
const LEAST_REQUESTS: u128 = 10;
/// A single slow request is often just the first, which warms the service up.
const LEAST_SLOW: u128 = 2;

#[derive(Default)]
struct Requests {
    lengths: Histogram,
    longest: u64,
    partitions: Vec<usize>,
}

pub fn outliers(survey: &Survey) -> Vec<Finding> {
    let mut by_tag = IndexMap::<&Tag, Requests, FxBuildHasher>::default();
    for (index, (key, partition)) in survey.profile.partitions.iter().enumerate() {
        let Some(tag) = &key.tag else { continue };
        let requests = by_tag.entry(tag).or_default();
        requests.lengths.add(&partition.block_durations);
        requests.longest = requests.longest.max(partition.values[Measure::MaxBlock]);
        requests.partitions.push(index);
    }
    by_tag.iter().filter_map(|(tag, requests)| finding(survey, tag, requests)).collect()
}

fn finding(survey: &Survey, tag: &Tag, requests: &Requests) -> Option<Finding> {
    let Requests { lengths, longest, partitions } = requests;
    let median = lengths.percentiles(0, (*longest).into())[0];
    let usual = median.unwrap_or(LEAST_LONG_NS);
    let least = usual.saturating_mul(FACTOR);
    let (all, slow) =
        (lengths.count_from(0) + u128::from(lengths.short), lengths.count_from(least));
    if all < LEAST_REQUESTS || slow < LEAST_SLOW {
        return None;
    }
    let mut text = format!(
        "{} of {} requests of {tag} took over {FACTOR} times the usual {}{}, and up to {}.",
        count(slow),
        count(all),
        time(usual as f64),
        if median.is_some() { "" } else { " or less" },
        time(*longest as f64),
    );
    let call = long_call(survey, partitions, least.max(longest / 2) as f64..=*longest as f64);
    if let Some((function, length)) = call {
        text += &format!(" In those, {} took up to {}.", survey.subject(function), time(length));
    }
    let gain = lengths.sum_from(least) - slow as f64 * usual as f64;
    let are_kept = partitions
        .iter()
        .any(|&it| survey.profile.partitions[it].1.slowest.iter().next().is_some());
    let evidence = if are_kept { Evidence::SlowestRequests } else { Evidence::LongestCalls };
    let found = Finding::new(Kind::Outlier, call.and_then(|it| survey.function(it.0)), gain, text);
    Some(found.shown_by(evidence).in_tag(Some(tag.clone())))
}

/// Of the user's functions that requests waited for and that had a call of such a length, the innermost, whose call is the shortest. No usual
/// request has room for such a call.
fn long_call(
    survey: &Survey,
    partitions: &[usize],
    lengths: RangeInclusive<f64>,
) -> Option<(FunctionId, f64)> {
    let on_path =
        slices::recorded(survey, Scope::Block).filter(|it| partitions.contains(&it.partition));
    let waited_for: FxHashSet<_> = on_path.flat_map(|it| [it.info.owner, it.info.caller]).collect();
    let paths = partitions.iter().flat_map(|&it| survey.paths_in(it));
    let calls = paths.filter_map(|path| {
        let (function, length) =
            (survey.functions.of(path.record.function), path.get(Measure::MaxCall));
        (function.is_own && lengths.contains(&length) && waited_for.contains(&function.whole))
            .then_some((function.whole, length))
    });
    calls.min_by(|a, b| a.1.total_cmp(&b.1))
}
