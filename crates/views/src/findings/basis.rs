//! Chooses the time that findings are drawn from: what somebody waited for, with nothing idle.

use yrs_model::{IdleState, Measure, NONE, Participant, Scope, TimeKind};

use super::slices::{self, OverheadShares, Slice, total, total_without_preemption};
use super::survey::{Sums, Survey};

pub struct Basis<'a> {
    pub slices: Vec<Slice<'a>>,
    /// In a service, what its main threads did outside requests.
    pub start_up: Vec<Slice<'a>>,
    /// In a script, its tagged blocks by their tags. `slices` has the same time, as the script's.
    pub steps: Vec<Slice<'a>>,
    /// The slices' time, less any that a busy machine has added.
    pub whole: f64,
    /// Under a budget, the time of requests that no slice stands for.
    unsampled: f64,
    /// What that is the time of, for a sentence.
    name: String,
}

impl<'a> Basis<'a> {
    pub fn new(survey: &Survey<'a>) -> Self {
        let partitions = &survey.profile.partitions;
        let is_of_tags = partitions.iter().all(|it| it.0.tag.is_some());
        let is_of_one_tag = partitions.iter().all(|it| it.0.tag == partitions[0].0.tag);
        let outside_blocks = || {
            let scopes = [Scope::Thread, Scope::Unawaited].into_iter();
            scopes.flat_map(|scope| {
                slices::recorded(survey, scope).filter(move |it| !is_idle(survey, scope, it))
            })
        };
        let (mut slices, mut start_up, name): (Vec<_>, Vec<_>, _) = if is_of_tags
            || survey.has_requests
        {
            let slices = slices::recorded(survey, Scope::Block)
                .filter(|it| is_of_one_tag || !it.is_in_inner_tag);
            let start_up = outside_blocks().filter(|it| !it.is_in_inner_tag);
            (
                slices.collect(),
                start_up.collect(),
                match partitions.first().and_then(|it| it.0.tag.as_ref()).filter(|_| is_of_one_tag)
                {
                    Some(tag) => format!("the time of {tag}"),
                    None => "the requests' time".into(),
                },
            )
        } else {
            (outside_blocks().collect(), Vec::new(), "the run's time".into())
        };
        let is_script = !is_of_tags && !survey.has_requests;
        let mut steps = Vec::new();
        if is_script {
            steps.extend(slices::recorded(survey, Scope::Block).filter(|it| !it.is_in_inner_tag));
        }
        let overhead_shares = OverheadShares::new(survey);
        for slice in slices.iter_mut().chain(&mut start_up).chain(&mut steps) {
            slice.time *= 1.0 - overhead_shares.of(slice);
        }
        if is_script {
            slices.extend(of_calls(survey, |it| survey.share_off_path(it.info)));
            drop_waits_for_running_work(&mut slices);
            drop_parallel_copies_of_awaited_work(survey, &mut slices);
            count_overlaps_once(survey, &mut slices);
        }
        let has_any = partitions.iter().any(|it| !it.1.breakdown.is_empty());
        if !has_any {
            let share = |it: &Slice| {
                if it.is_awaiting {
                    survey.share_of_awaiting(it.info)
                } else {
                    survey.share(it.info)
                }
            };
            slices = of_calls(survey, share);
        } else if !survey.has_requests && total(&slices) < busiest_thread(survey) / 2.0 {
            slices = of_calls(survey, |_| 1.0);
        }
        let whole = total_without_preemption(&slices);
        Self { slices, start_up, steps, whole, unsampled: survey.unsampled(None), name }
    }

    /// Some of the time as a share of it all, in brackets. Preemption counts here, as it does in the breakdown's shares.
    pub fn share(&self, time: f64) -> String {
        let percent = time * 100.0 / (total(&self.slices) + self.unsampled).max(1.0);
        format!("({:.0}% of {})", percent.min(100.0), self.name)
    }
}

/// The slices of the calls' own times that are not idle, each scaled by its `share`.
fn of_calls<'a>(survey: &Survey<'a>, share: impl Fn(&Slice) -> f64) -> Vec<Slice<'a>> {
    let all = survey.paths().flat_map(|path| slices::of_path(survey, &path));
    let scope = |it: &Slice| if it.info.work == NONE { Scope::Thread } else { Scope::Unawaited };
    let is_waiting_for_work =
        |it: &Slice| it.kind == TimeKind::Unknown && it.info.idle_state.is_idle();
    let busy = all.filter(|it| !is_idle(survey, scope(it), it) && !is_waiting_for_work(it));
    busy.map(|it| it.scaled(share(&it))).filter(|it| it.time > 0.0).collect()
}

/// The most time that one thread has spent computing, or blocked and not idle.
fn busiest_thread(survey: &Survey) -> f64 {
    let mut threads = Sums::default();
    for path in survey.paths() {
        let (key, is_resting) = (
            &survey.profile.partitions[path.partition].0,
            path.info.idle_state.is_idle() || path.info.is_long_lived || path.info.owner == NONE,
        );
        let time = if is_resting {
            path.get(Measure::CpuOwn)
        } else {
            path.get(Measure::WallOwn) - path.get(yrs_model::Cause::Parked.own())
        };
        threads.add((key.session, key.context), time);
    }
    threads.largest().map_or(0.0, |it| it.1)
}

/// Whether this is what a worker or a loop does between jobs, or only keeps the program alive.
fn is_idle(survey: &Survey, scope: Scope, slice: &Slice) -> bool {
    let Slice { info, kind, partition, .. } = *slice;
    if slice.is_in_inner_tag || survey.is_tagged(partition) {
        return false;
    }
    let is_main_line = scope == Scope::Thread
        && survey.is_main_thread(&survey.profile.partitions[partition].0)
        && !survey.is_kept_alive;
    // A wait for a process pool is explained by the workers, if they are in the profile.
    if info.ends_join && is_main_line && survey.profile.sessions.len() == 1 {
        return false;
    }
    if info.feeds_worker && !is_main_line {
        return true;
    }
    let is_users = |it: &Participant| it.stack_trace.as_ref().is_some_and(|it| it.is_users());
    if kind == TimeKind::Lock {
        // A library's own threads wait for their work on locks, too.
        return info.idle_state == IdleState::Serving
            || info.owner == NONE
                && !info.is_in_job
                && !is_main_line
                && !slice.holder.is_some_and(is_users);
    }
    if !matches!(kind, TimeKind::Io | TimeKind::Sleep | TimeKind::Unknown) {
        return false;
    }
    let is_unowned = info.owner == NONE && survey.has_own_code;
    // A job that lasts for the whole run is hung, unless it paces itself.
    let is_pacing = info.is_long_lived && !(info.is_in_job && kind != TimeKind::Sleep);
    info.idle_state == IdleState::Serving
        || !is_main_line && (is_pacing || is_unowned && !info.is_in_job)
}

/// A reading has found a thread waiting for work that is still running, and that has slices of its own.
fn drop_waits_for_running_work(slices: &mut Vec<Slice>) {
    let is_open = |it: &Slice| it.kind == TimeKind::Unknown && it.info.idle_state.is_idle();
    let waiting: f64 = slices.iter().filter(|it| is_open(it)).map(|it| it.time).sum();
    let running: f64 =
        slices.iter().filter(|it| it.info.is_unawaited && !is_open(it)).map(|it| it.time).sum();
    slices.retain(|it| !is_open(it) || running < waiting / 10.0);
}

/// If the main thread waits for one of eight like jobs, that one is on its critical path, and the other seven, which ran
/// meanwhile, have cost it nothing more.
fn drop_parallel_copies_of_awaited_work(survey: &Survey, slices: &mut Vec<Slice>) {
    let key = |it: &Slice| &survey.profile.partitions[it.partition].0;
    let is_on_main_line = |it: &Slice| survey.is_main_thread(key(it)) && !it.info.is_unawaited;
    let place = |it: &Slice| (key(it).session, it.info.owner, it.kind);
    let (mut waited_for, mut beside) = (Sums::default(), Sums::default());
    for slice in slices.iter().filter(|it| it.info.owner != NONE) {
        match is_on_main_line(slice) {
            true if slice.info.work != NONE => waited_for.add(place(slice), slice.time),
            true => {}
            false => beside.add(place(slice), slice.time),
        }
    }
    let is_counted = |it: &Slice| {
        let run_time = survey.run_times[key(it).session as usize];
        waited_for.get(place(it)) > beside.get(place(it)).min(run_time) / 2.0
    };
    slices.retain(|it| is_on_main_line(it) || !is_counted(it));
}

/// Work that nobody was seen to wait for may have run side by side. Together it costs no more than its process's time.
fn count_overlaps_once(survey: &Survey, slices: &mut [Slice]) {
    let partitions = &survey.profile.partitions;
    let mut unawaited = Sums::default();
    let session = |it: &Slice| partitions[it.partition].0.session;
    for slice in slices.iter().filter(|it| it.info.is_unawaited) {
        unawaited.add(session(slice), slice.time);
    }
    for slice in slices.iter_mut().filter(|it| it.info.is_unawaited) {
        slice.time *= (survey.run_times[session(slice) as usize]
            / unawaited.get(session(slice)).max(1.0))
        .min(1.0);
    }
}
