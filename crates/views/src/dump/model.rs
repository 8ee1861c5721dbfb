//! Combines a remote snapshot and the recorders' records into a [`Dump`].

use rustc_hash::{FxHashMap, FxHashSet};
use yrs_model::Text;

use super::locks::{self, Holder};
use super::sources::{
    DumpLabels, Frame, RecordedThread, Records, RemoteSnapshot, Span, Stack, Suspended,
    ThreadActivity, ThreadSnapshot,
};

pub struct Thread {
    pub name: Text,
    pub native_id: u32,
    pub labels: DumpLabels,
    pub doing: ThreadActivity,
    pub doing_for: Option<Span>,
    pub holder: Holder,
    /// Outermost first, each with how long it has been open.
    pub stack: Vec<(Frame, Option<Span>)>,
    pub is_cut_short: bool,
}

#[derive(Default)]
pub struct Dump {
    pub pid: u32,
    pub command: Text,
    pub is_recording: bool,
    pub threads: Vec<Thread>,
    /// Cycles of indices into `threads`, in which each thread waits for the next.
    pub deadlocks: Vec<Vec<usize>>,
    pub suspended: Vec<Suspended>,
    pub notes: Vec<String>,
    pub workers: Vec<Dump>,
}

impl ThreadActivity {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Gil(_) => "gil",
            Self::Lock { .. } => "lock",
            Self::Sleep => "sleep",
            Self::Io(_) => "io",
            Self::Blocked => "blocked",
        }
    }
}

impl Dump {
    /// `records` were read just before the snapshot and just after it.
    pub fn new(snapshot: RemoteSnapshot, records: Option<[Records; 2]>) -> Self {
        let is_recording = records.is_some();
        let [before, after] = records.unwrap_or_default();
        let holders: Vec<_> = (0..snapshot.len()).map(|at| locks::holder(&snapshot, at)).collect();
        let deadlocks = locks::deadlocks(&snapshot, &holders);
        let by_state = [&before, &after].map(|records| {
            records.threads.iter().map(|it| (it.state_id, it)).collect::<FxHashMap<_, _>>()
        });
        let has_older_hub = snapshot.iter().any(|it| {
            by_state[1].get(&it.state_id).is_some_and(|record| runs_older_hub(it, record))
        });
        let has_more_tasks = snapshot.iter().any(|it| it.has_more_tasks);
        let recorded = before.suspended.iter().chain(&after.suspended);
        let recorded: FxHashSet<_> = recorded.flat_map(|it| &it.addresses).collect();
        let mut unrecorded = Vec::new();
        let thread = |(mut seen, holder): (ThreadSnapshot, Holder)| {
            let [before, after] = by_state.each_ref().map(|it| it.get(&seen.state_id).copied());
            let mut tasks = std::mem::take(&mut seen.tasks);
            tasks.retain(|stack| !stack.iter().any(|it| recorded.contains(&it.0)));
            let thread = Thread::new(seen, holder, before.zip(after).map(Into::into));
            unrecorded.extend(tasks.into_iter().map(|it| unrecorded_task(&thread, it)));
            thread
        };
        let threads = snapshot.into_iter().zip(holders).map(thread).collect();
        let mut notes = Vec::new();
        if let count @ 1.. = after.suspended_left_out {
            notes.push(format!("{count} more tasks, which are newer, are left out"));
        }
        if has_more_tasks {
            notes.push("there are too many tasks to read, so some that have had no recorded step may be missing".into());
        }
        if has_older_hub {
            notes.push("greenlets that have not run since recording began are missing".into());
        }
        let suspended = [unrecorded, after.suspended].concat();
        Self { is_recording, threads, deadlocks, suspended, notes, ..Self::default() }
    }
}

impl Thread {
    fn new(seen: ThreadSnapshot, holder: Holder, records: Option<[&RecordedThread; 2]>) -> Self {
        let latest = records.map(|[_, after]| after);
        let times = records.map_or_else(Vec::new, |records| open_times(&seen, records));
        let doing_for = latest.and_then(|record| match &record.wait {
            Some((cause, time)) if cause == seen.doing.name() => Some(*time),
            _ if seen.is_still || seen.doing == ThreadActivity::Running => {
                record.quiet_for.map(Span::AtMost)
            }
            _ => None,
        });
        let times = times.into_iter().chain(std::iter::repeat(None));
        let name = seen.name.or(latest.map(|it| it.name.clone()));
        Self {
            name: name.unwrap_or_else(|| format!("native-{}", seen.native_id).into()),
            native_id: seen.native_id,
            labels: latest.map(|it| it.labels.clone()).unwrap_or_default(),
            doing: seen.doing,
            doing_for,
            holder,
            stack: seen.frames.into_iter().map(|(_, frame)| frame).zip(times).collect(),
            is_cut_short: seen.is_cut_short,
        }
    }
}

fn unrecorded_task(thread: &Thread, stack: Stack) -> Suspended {
    let (addresses, calls) = stack.into_iter().map(|(at, frame)| (at, (frame, None))).unzip();
    Suspended { thread_name: thread.name.clone(), calls, addresses, ..Suspended::default() }
}

/// Whether the thread is in a hub of gevent's that began before recording did.
fn runs_older_hub(seen: &ThreadSnapshot, record: &RecordedThread) -> bool {
    let is_older = |addresses| {
        let mut calls = record.calls.iter();
        calls.any(|it| it.addresses == addresses && matches!(it.open_for, Span::AtLeast(_)))
    };
    let is_in_loop = |frame: &Frame| frame.module.starts_with("gevent.");
    seen.frames.iter().any(|(addresses, frame)| is_in_loop(frame) && is_older(*addresses))
}

/// How long each frame has been open. Only a call in both readings is surely the one in the snapshot.
fn open_times(seen: &ThreadSnapshot, [before, after]: [&RecordedThread; 2]) -> Vec<Option<Span>> {
    let lasting = after.calls.iter().zip(&before.calls);
    let lasting = lasting.take_while(|(a, b)| (a.addresses, a.began) == (b.addresses, b.began));
    let times: FxHashMap<_, _> = lasting.map(|(call, _)| (call.addresses, call.open_for)).collect();
    let mut stack: Vec<_> = seen.frames.iter().map(|it| times.get(&it.0).copied()).collect();
    // A call that was not recorded is at least as old as the calls inside it.
    let mut inner = None;
    for time in stack.iter_mut().rev() {
        *time = time.or(inner.map(Span::AtLeast));
        inner = time.map(Span::nanoseconds);
    }
    stack
}
