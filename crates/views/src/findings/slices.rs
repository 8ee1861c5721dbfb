//! A profile's time in slices, each of one kind at one place.
//!
//! They come from the recorded critical paths. Where a thread has none, because it was waited for or because its file is
//! older, they come from its calls' own times instead.

use rustc_hash::FxHashMap;
use yrs_model::{
    Cause, FunctionId, IdleState, LEAST_LONG_NS, Measure, NONE, Participant, Scope, TimeKind,
};

use super::path_info::{PathInfo, ROOT};
use super::survey::{Survey, WeightedPath};

#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub partition: usize,
    /// An index into the partition's logical paths, or [`NONE`].
    pub logical: u32,
    pub info: PathInfo,
    /// In the owner. Zero if it is not known.
    pub line: u32,
    pub kind: TimeKind,
    pub is_awaiting: bool,
    pub is_in_inner_tag: bool,
    pub holder: Option<&'a Participant>,
    /// In nanoseconds.
    pub time: f64,
    /// The part of that which is estimated to be the profiler's own cost, once that has been worked out.
    pub overhead: f64,
}

impl Slice<'_> {
    /// On the stack, with no line and no holder.
    pub fn new(partition: usize, info: PathInfo, kind: TimeKind, time: f64) -> Self {
        let (line, is_awaiting, is_in_inner_tag, holder) = Default::default();
        Self {
            partition,
            logical: NONE,
            info,
            line,
            kind,
            is_awaiting,
            is_in_inner_tag,
            holder,
            time,
            overhead: 0.0,
        }
    }

    pub fn scaled(self, by: f64) -> Self {
        Self { time: self.time * by, overhead: self.overhead * by, ..self }
    }
}

pub fn total(slices: &[Slice]) -> f64 {
    slices.iter().map(|it| it.time).sum()
}

/// Less what a busy machine has added, which must not raise a finding's threshold.
pub fn total_without_preemption<'s, 'a: 's>(
    slices: impl IntoIterator<Item = &'s Slice<'a>>,
) -> f64 {
    slices.into_iter().filter(|it| it.kind != TimeKind::Preempted).map(|it| it.time).sum()
}

/// The slices of the critical paths that have this scope. The profiler's overhead is in their computing.
pub fn recorded<'a>(survey: &Survey<'a>, scope: Scope) -> impl Iterator<Item = Slice<'a>> {
    let partitions = survey.profile.partitions.iter().zip(&survey.infos).enumerate();
    // The recorder's lines are those of functions outside the libraries.
    let has_lines = survey.filter.packages.is_empty();
    partitions.flat_map(move |(partition, ((_, records), infos))| {
        records.breakdown.iter().filter(move |it| it.0.scope == scope).map(move |(part, time)| {
            Slice {
                partition,
                logical: part.logical,
                info: infos.logical_paths.get(part.logical as usize).copied().unwrap_or(ROOT),
                line: if has_lines { part.line } else { 0 },
                kind: part.kind,
                is_awaiting: part.is_awaiting,
                is_in_inner_tag: part.is_in_inner_tag,
                holder: part.holder.as_deref(),
                time: time as f64 * survey.weight(partition),
                overhead: 0.0,
            }
        })
    })
}

/// The slices of one call path's own time on the stack, and with `is_awaiting` set, of its time suspended.
pub fn of_path<'a>(survey: &Survey<'a>, path: &WeightedPath<'a>) -> Vec<Slice<'a>> {
    let WeightedPath { partition, info, .. } = *path;
    let slice = |kind, time| Slice::new(partition, info, kind, time);
    let [cpu, gc] = [Measure::CpuOwn, Measure::GcOwn].map(|it| path.get(it));
    let mut slices = vec![slice(TimeKind::Cpu, (cpu - gc).max(0.0)), slice(TimeKind::Gc, gc)];
    let mut unexplained = path.get(Measure::WaitOwn);
    for cause in Cause::ALL {
        let time = path.get(cause.own());
        unexplained -= time;
        match cause {
            _ if time == 0.0 => {}
            // Nobody holds the lock that a queue, an event or a join is blocked on.
            Cause::Lock
                if matches!(
                    info.idle_state,
                    IdleState::Expecting | IdleState::Joining | IdleState::Serving
                ) =>
            {
                unexplained += time
            }
            Cause::Lock | Cause::Gil => {
                slices.extend(by_holder(survey, cause, slice(cause.into(), time)))
            }
            Cause::Parked => {}
            _ => slices.push(slice(cause.into(), time)),
        }
    }
    slices.push(slice(TimeKind::Unknown, unexplained));
    slices.push(Slice { is_awaiting: true, ..slice(TimeKind::Unknown, path.awaiting()) });
    slices.retain(|it| it.time > 0.0);
    slices.into_iter().map(|it| it.scaled(survey.weight(partition))).collect()
}

/// Divides a wait among the holders that its owner has waited for.
fn by_holder<'a>(survey: &Survey<'a>, cause: Cause, wait: Slice<'a>) -> Vec<Slice<'a>> {
    let owner = survey.function(wait.info.owner);
    let rows = || {
        survey.profile.partitions[wait.partition].1.contention.iter().filter(|(blame, _)| {
            let waiter = blame.waiter.as_ref().filter(|it| it.is_users());
            blame.cause == cause && waiter.map(|it| it.function()) == owner.as_ref()
        })
    };
    let whole: f64 = rows().map(|it| it.1.time as f64).sum();
    if whole == 0.0 {
        return vec![wait];
    }
    let part = |(blame, tally): (&'a yrs_model::Blame, yrs_model::Tally)| {
        let line =
            blame.waiter.as_ref().and_then(|it| it.line()).filter(|_| owner.is_some()).unwrap_or(0);
        Slice { line, holder: blame.holder.as_ref(), ..wait.scaled(tally.time as f64 / whole) }
    };
    rows().map(part).collect()
}

/// How much of the computing at each place was the profiler's own, from 0 to 1.
pub struct OverheadShares(FxHashMap<(FunctionId, FunctionId), [f64; 2]>);

impl OverheadShares {
    pub fn new(survey: &Survey) -> Self {
        let mut sums = FxHashMap::<_, [f64; 2]>::default();
        for (index, (_, partition)) in survey.profile.partitions.iter().enumerate() {
            // A short call counts as its caller's own time, so its overhead must too. A few long ones do not change that.
            let mut places = Vec::with_capacity(partition.paths.len());
            for path in survey.paths_in(index) {
                let time = path.get(Measure::WallTotal) + path.get(Measure::OverheadTotal);
                let is_mostly_short = time < path.get(Measure::Calls) * LEAST_LONG_NS as f64;
                let own_place = (path.info.owner, path.info.entry);
                let callers_place = places.get(path.record.link as usize).copied();
                let place = callers_place.filter(|_| is_mostly_short).unwrap_or(own_place);
                places.push(place);
                for place in
                    [Some(place), (place != own_place).then_some(own_place)].into_iter().flatten()
                {
                    let sum = sums.entry(place).or_default();
                    sum[0] += path.get(Measure::OverheadOwn);
                    sum[1] += path.get(Measure::CpuOwn) - path.get(Measure::GcOwn);
                }
            }
        }
        Self(sums)
    }

    /// Sets each slice's `overhead`.
    pub fn estimate(&self, slices: &mut [Slice]) {
        slices.iter_mut().for_each(|it| it.overhead = it.time * self.of(it));
    }

    pub fn of(&self, slice: &Slice) -> f64 {
        let sums = self
            .0
            .get(&(slice.info.owner, slice.info.entry))
            .filter(|_| slice.kind == TimeKind::Cpu);
        sums.map_or(0.0, |&[overhead, cpu]| overhead / (overhead + cpu.max(0.0)).max(1.0))
    }
}
