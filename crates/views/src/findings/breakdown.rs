//! The breakdown: rows that add up to a tag's elapsed time, or to a script's.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use yrs_model::{
    CodeFilter, Function, Measure, NONE, Participant, Profile, Result, Scope, TimeKind,
};

use super::path_info::ROOT;
use super::slices::{self, OverheadShares, Slice, total};
use super::survey::Survey;

#[derive(Clone, Debug)]
pub struct BreakdownRow {
    pub kind: TimeKind,
    /// In nanoseconds.
    pub time: f64,
    /// An estimate of how much of that the profiler itself has cost.
    pub overhead: Option<f64>,
    /// Of all the rows' time, from 0 to 1.
    pub share: f64,
    /// The user's innermost function, or with none on the path a library's. `None` outside all recorded calls.
    pub function: Option<Function>,
    /// The line that made the call, or if that is not known the function's first.
    pub line: Option<u32>,
    pub operation: Option<Function>,
    pub holder: Option<Participant>,
}

/// The largest row first. A profile with only tagged work gives its blocks' time, and any other its main threads'.
pub fn breakdown(profile: &Arc<Profile>, filter: &CodeFilter) -> Result<Vec<BreakdownRow>> {
    profile.require_paths()?;
    let profile = profile.for_reading(false);
    let survey = Survey::new(&profile, filter);
    let mut slices = of_blocks(&survey).unwrap_or_else(|| of_threads(&survey));
    slices.retain(|it| it.time > 0.0);
    let (whole, has_overhead) = (total(&slices), profile.has(Measure::OverheadOwn));
    let mut rows = IndexMap::<_, BreakdownRow, FxBuildHasher>::default();
    for Slice { info, line, kind, holder, time, overhead, .. } in slices {
        let (id, line) = if info.owner == NONE { (info.library, 0) } else { (info.owner, line) };
        let operation = survey.function(info.operation);
        let text = operation.as_ref().map(|it| it.qualname.clone());
        // The threads of a pool that hold a thing at one place are one holder.
        let key = (kind, id, line, text, holder.map(|it| (&it.tag, &it.stack_trace)));
        let row = rows.entry(key).or_insert_with(|| {
            let function = survey.function(id);
            let line = function.as_ref().map(|it| if line == 0 { it.line } else { line });
            let (overhead, holder) = (has_overhead.then_some(0.0), holder.cloned());
            BreakdownRow {
                kind,
                time: 0.0,
                overhead,
                share: 0.0,
                function,
                line,
                operation,
                holder,
            }
        });
        row.time += time;
        (row.share, row.overhead) = (row.time / whole, row.overhead.map(|it| it + overhead));
        if let Some((known, holder)) = row.holder.as_mut().zip(holder) {
            known.thread_name.take_if(|it| Some(&*it) != holder.thread_name.as_ref());
        }
    }
    rows.sort_by(|_, a, _, b| b.time.total_cmp(&a.time));
    Ok(rows.into_values().collect())
}

/// Adds the time that no slice accounts for, so that it is shown.
fn pad(slices: &mut Vec<Slice>, whole: f64) {
    let missing = whole - total(slices);
    slices.push(Slice::new(0, ROOT, TimeKind::Unknown, missing));
}

/// A block that is still open has slices, though it has no elapsed time yet.
fn of_blocks<'a>(survey: &Survey<'a>) -> Option<Vec<Slice<'a>>> {
    let partitions = &survey.profile.partitions;
    let mut slices: Vec<_> = slices::recorded(survey, Scope::Block).collect();
    let elapsed: f64 =
        survey.profile.block_totals().values().map(|it| it.recorded_elapsed() as f64).sum();
    let is_of_blocks =
        partitions.iter().all(|it| it.0.tag.is_some()) && (elapsed > 0.0 || !slices.is_empty());
    OverheadShares::new(survey).estimate(&mut slices);
    pad(&mut slices, elapsed);
    is_of_blocks.then_some(slices)
}

/// For each process its main thread, or all of its threads if that is not among them.
fn of_threads<'a>(survey: &Survey<'a>) -> Vec<Slice<'a>> {
    let partitions = &survey.profile.partitions;
    let with_main: FxHashSet<_> = partitions
        .iter()
        .filter(|it| survey.is_main_thread(&it.0))
        .map(|it| it.0.session)
        .collect();
    let mut threads = IndexMap::<_, (Vec<usize>, Vec<Slice>), FxBuildHasher>::default();
    for (index, (key, _)) in partitions.iter().enumerate() {
        if survey.is_main_thread(key) || !with_main.contains(&key.session) {
            threads.entry((key.session, key.context)).or_default().0.push(index);
        }
    }
    for slice in slices::recorded(survey, Scope::Thread) {
        let key = &partitions[slice.partition].0;
        threads.entry((key.session, key.context)).and_modify(|it| it.1.push(slice));
    }
    let overhead_shares = OverheadShares::new(survey);
    let of_thread = |(its_partitions, mut slices): (Vec<usize>, Vec<Slice<'a>>)| {
        let sum = |measure| {
            its_partitions.iter().map(|&it| partitions[it].1.values[measure] as f64).sum::<f64>()
        };
        let (wall, overhead) = (sum(Measure::OnStack), sum(Measure::OverheadTotal));
        if total(&slices) < wall / 2.0 {
            let paths = its_partitions.iter().flat_map(|&it| survey.paths_in(it));
            slices = paths
                .flat_map(|it| slices::of_path(survey, &it))
                .filter(|it| !it.is_awaiting)
                .collect();
        } else {
            // The thread's wall time is without its own overhead, but has that of the work that it waited for.
            overhead_shares.estimate(&mut slices);
            // Its own is in its own calls first, and then in the tasks that it ran.
            let mut left = overhead;
            for is_started in [false, true] {
                let is_among = |it: &Slice| (it.info.work != NONE) == is_started;
                let estimated: f64 =
                    slices.iter().filter(|it| is_among(it)).map(|it| it.overhead).sum();
                let share = (left / estimated.max(1.0)).min(1.0);
                for slice in slices.iter_mut().filter(|it| is_among(it)) {
                    let own = slice.overhead * share;
                    (slice.time, slice.overhead, left) =
                        (slice.time - own, slice.overhead - own, (left - own).max(0.0));
                }
            }
        }
        let excess = (total(&slices) / wall.max(1.0)).max(1.0);
        slices.iter_mut().for_each(|it| *it = it.scaled(1.0 / excess));
        pad(&mut slices, wall);
        slices
    };
    threads.into_values().flat_map(of_thread).collect()
}
