//! One-line alerts on deadlocks and stuck requests. Profiles miss such work: it never ends, and may look idle.

use std::cmp::Reverse;

use indexmap::IndexMap;
use yrs_model::Text;

use super::model::Dump;
use super::sources::{Frame, Span};
use super::text::{at, most_relevant, names};
use crate::units::{duration, plural};

const LONG_NS: u64 = 1_000_000_000;
const MOST_PLACES: usize = 3;

/// A thread or task of a request, which has neither called nor returned for a while.
struct Stuck<'a> {
    request: &'a Text,
    frame: &'a Frame,
    time: u64,
}

impl Dump {
    /// A request's tasks are left out if a thread is working on the request, since they only wait for it.
    fn stuck(&self) -> impl Iterator<Item = Stuck<'_>> {
        let threads = self.threads.iter().filter_map(|it| {
            let frame = most_relevant(it.stack.iter().map(|it| &it.0))?;
            let time = it.doing_for.map(Span::nanoseconds)?;
            Some(Stuck { request: it.labels.request.as_ref()?, frame, time })
        });
        let tasks = self.suspended.iter().filter_map(|it| {
            let frame = most_relevant(it.calls.iter().map(|it| &it.0))?;
            Some(Stuck { request: it.labels.request.as_ref()?, frame, time: it.suspended_for? })
        });
        let has_thread = |stuck: &Stuck| {
            self.threads.iter().any(|it| it.labels.request.as_ref() == Some(stuck.request))
        };
        threads.chain(tasks.filter(move |it| !has_thread(it))).filter(|it| it.time >= LONG_NS)
    }

    /// The frames of the user's in which the most tasks have had no recorded step, with their numbers.
    fn unrecorded_tasks(&self) -> IndexMap<&Frame, usize> {
        let tasks = self.suspended.iter().filter(|it| it.suspended_for.is_none());
        let frames = tasks.filter_map(|it| most_relevant(it.calls.iter().map(|it| &it.0)));
        let mut counts = IndexMap::new();
        for frame in frames.filter(|it| !it.function().is_library()) {
            *counts.entry(frame).or_insert(0) += 1;
        }
        counts.sort_by_key(|_, &count| Reverse(count));
        counts.truncate(MOST_PLACES);
        counts
    }
}

/// The deadlocks, then the frames in which requests are stuck, those in user code first. Last come tasks that
/// the recording has missed.
pub fn list(dumps: &[Dump]) -> Vec<String> {
    let see = |dump: &Dump| format!("see `yrs dump {}`", dump.pid);
    let mut alerts = Vec::new();
    let mut by_place: IndexMap<&Frame, Vec<(Stuck, &Dump)>> = IndexMap::new();
    for dump in dumps {
        for cycle in &dump.deadlocks {
            let threads = names(cycle.iter().map(|&at| &dump.threads[at]));
            alerts.push(format!("Deadlock of {threads}; {}", see(dump)));
        }
        for stuck in dump.stuck() {
            by_place.entry(stuck.frame).or_default().push((stuck, dump));
        }
    }
    let mut places: Vec<_> = (by_place.values())
        .filter_map(|all| Some((all.iter().max_by_key(|it| it.0.time)?, all.len() - 1)))
        .collect();
    places
        .sort_by_key(|((stuck, _), _)| (stuck.frame.function().is_library(), Reverse(stuck.time)));
    alerts.extend(places.into_iter().map(|((Stuck { request, frame, time }, dump), others)| {
        let others = if others > 0 { format!(" ({others} more there)") } else { String::new() };
        let (place, time) = (at(frame), duration((*time).into()));
        format!("{request} has been in {place} for {time}{others}; {}", see(dump))
    }));
    for dump in dumps {
        alerts.extend(dump.unrecorded_tasks().into_iter().map(|(frame, count)| {
            let (tasks, place) = (plural(count, "task"), at(frame));
            format!(
                "Suspended throughout, and so not in the profile: {tasks} in {place}; {}",
                see(dump)
            )
        }));
    }
    alerts
}
