//! Findings that name who held the GIL or a lock.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{Blame, Cause, Function, FunctionId, IdleState, Measure, NONE, StackTrace};

use super::finding::{Finding, Kind};
use super::path_info::is_own;
use super::survey::{Sums, Survey, named, time};
use crate::units::plural;

/// The waits that one of the user's functions is to blame for.
#[derive(Default)]
struct Holding {
    gain: f64,
    /// The time waited by each thread, keyed by session and context.
    threads: Sums<(u32, Option<u32>)>,
    lines: Sums<Option<u32>>,
    callers: Sums<FunctionId>,
    waiters: Sums<FunctionId>,
}

impl Holding {
    /// The number of waiting threads, as text. Threads with under 5% of the longest wait are not counted.
    fn waiting_threads(&self) -> String {
        let least = self.threads.largest().map_or(0.0, |it| it.1) / 20.0;
        plural(self.threads.iter().filter(|it| it.1 >= least).count(), "thread")
    }
}

type Holdings = IndexMap<(FunctionId, bool), Holding, FxBuildHasher>;

struct Blamer<'a> {
    survey: &'a Survey<'a>,
    ids: FxHashMap<Function, FunctionId>,
    /// Each thread's time on the stack, keyed by session and context.
    thread_times: Sums<(u32, Option<u32>)>,
}

/// A stack trace reduced to the user's own functions.
struct OwnStack {
    /// Innermost first.
    path: Vec<FunctionId>,
    line: Option<u32>,
}

impl OwnStack {
    fn at(&self, depth: usize) -> FunctionId {
        self.path.get(depth).copied().unwrap_or(NONE)
    }

    fn innermost(&self) -> impl Iterator<Item = &FunctionId> {
        self.path.iter().take(2)
    }
}

pub fn findings(survey: &Survey) -> Vec<Finding> {
    let functions = 0..survey.profile.functions.len() as FunctionId;
    let own = functions.filter(|&id| survey.functions.of(id).is_own);
    let ids = own.filter_map(|id| Some((survey.function(id)?, survey.functions.of(id).whole)));
    let mut thread_times = Sums::default();
    for (key, partition) in &survey.profile.partitions {
        thread_times.add((key.session, key.context), partition.values[Measure::OnStack] as f64);
    }
    let blamer = Blamer { survey, ids: ids.collect(), thread_times };
    let locks = blamer.holdings(Cause::Lock, &[]);
    let locks = locks.iter().map(|(&(holder, is_known), it)| blamer.lock(holder, is_known, it));
    locks.chain(blamer.gil()).collect()
}

impl Blamer<'_> {
    fn own(&self, stack_trace: Option<&StackTrace>) -> OwnStack {
        let functions = stack_trace.iter().flat_map(|stack_trace| stack_trace.path().iter().rev());
        let functions = functions.filter(|it| is_own(it, self.survey.filter));
        let path: Vec<_> = functions.filter_map(|it| self.ids.get(&**it).copied()).collect();
        let focused = stack_trace.filter(|it| self.ids.get(it.function()) == path.first());
        let line = focused.and_then(StackTrace::line);
        OwnStack { path, line }
    }

    /// Waiting on a condition or a queue is idle, unless the thread that ends the wait is running the same
    /// code. Then the two are competing for a resource, such as a pool's connections.
    fn is_contention(blame: &Blame, waiter: &OwnStack, holder: &OwnStack) -> bool {
        let path = blame.waiter.iter().flat_map(|stack_trace| stack_trace.path());
        match IdleState::of_path(path.map(|it| &**it)) {
            IdleState::Expecting => waiter.innermost().any(|a| holder.innermost().any(|b| a == b)),
            idle_state => !idle_state.is_idle() && (waiter.at(0) != NONE || holder.at(0) != NONE),
        }
    }

    /// Sums the waits by holder and by whether the holder is known; if it is not, the waiter is blamed. Blame
    /// for the `excused` functions passes to their callers.
    fn holdings(&self, cause: Cause, excused: &[FunctionId]) -> Holdings {
        let survey = self.survey;
        let mut holdings = Holdings::default();
        let partitions = survey.profile.partitions.iter().enumerate();
        for (index, (key, partition)) in partitions.filter(|it| !it.1.1.contention.is_empty()) {
            let (mut times, mut gains, mut gains_at_rest) =
                (Sums::default(), Sums::default(), Sums::default());
            for path in survey.paths_in(index) {
                let (waited, info) = (path.get(cause.own()), path.info);
                for owner in [Some(info.owner), None] {
                    times.add(owner, waited);
                    gains.add(owner, waited * survey.share(info));
                    gains_at_rest.add(owner, waited * survey.share_of_rest(info, index));
                }
            }
            for (blame, tally) in partition.contention.iter().filter(|(it, _)| it.cause == cause) {
                let held_at = blame.holder.as_ref().and_then(|it| it.stack_trace.as_deref());
                let (waiter, mut holder) = (self.own(blame.waiter.as_deref()), self.own(held_at));
                while holder.path.len() > 1 && excused.contains(&holder.at(0)) {
                    holder.path.remove(0);
                }
                if cause == Cause::Lock && !Self::is_contention(blame, &waiter, &holder) {
                    continue;
                }
                let is_known = cause == Cause::Gil || holder.at(0) != NONE;
                let (blamed, gains) =
                    if is_known { (&holder, &gains) } else { (&waiter, &gains_at_rest) };
                let owner = Some(waiter.at(0)).filter(|&it| times.get(Some(it)) > 0.0);
                let waited = tally.time as f64;
                let holding = holdings.entry((blamed.at(0), is_known)).or_default();
                holding.gain += waited * gains.get(owner) / times.get(owner).max(1.0);
                holding.threads.add((key.session, key.context), waited);
                holding.lines.add(blamed.line, waited);
                holding.callers.add(blamed.at(1), waited);
                holding.waiters.add(waiter.at(0), waited);
            }
        }
        for holding in holdings.values_mut() {
            holding.gain = holding.gain.max(self.starvation(holding));
        }
        holdings
    }

    /// The longest wait of a thread that waited for over half its time. This counts even off the critical
    /// path, which follows the holder if that is stopped and joined only once the waiters are done.
    fn starvation(&self, holding: &Holding) -> f64 {
        let is_starved =
            |&(thread, waited): &(_, f64)| waited > self.thread_times.get(thread) / 2.0;
        holding.threads.iter().filter(is_starved).map(|it| it.1).fold(0.0, f64::max)
    }

    fn finding(&self, kind: Kind, id: FunctionId, holding: &Holding, did: String) -> Finding {
        let function = self.survey.function(id);
        // A thread lets go of the GIL on whatever line it happens to be.
        let line = holding.lines.largest().and_then(|it| it.0).filter(|_| kind == Kind::Lock);
        let line = line.or(function.as_ref().map(|it| it.line));
        let subject = function.as_ref().zip(line).map(|(it, line)| named(it, line));
        let caller = holding.callers.majority().and_then(|it| self.survey.function(it));
        let caller = caller.filter(|it| !it.is_module() && Some(it) != function.as_ref());
        let caller = caller.map_or(String::new(), |it| format!(", called from {},", it.title()));
        let text = format!("{}{caller} {did}.", subject.unwrap_or("Library code".into()));
        Finding { line, ..Finding::new(kind, function, holding.gain, text) }
    }

    fn lock(&self, id: FunctionId, is_known: bool, holding: &Holding) -> Finding {
        let (threads, waited) = (holding.waiting_threads(), time(holding.threads.total()));
        let waiter = holding.waiters.majority().filter(|&it| it != NONE && it != id);
        let waiter = waiter.map_or(String::new(), |it| format!(" in {}", self.survey.subject(it)));
        let did = match is_known {
            true => format!("held a lock while {threads} waited {waited} for it{waiter}"),
            false => {
                format!("waited {waited} for a lock that none of your code was seen to release")
            }
        };
        self.finding(Kind::Lock, id, holding, did).explaining([id])
    }

    /// The GIL's holder is sampled only on release, which in regular work can fall in the same brief function
    /// every time. So a function that ran for much less time than a thread waited is excused.
    fn gil_holdings(&self) -> Holdings {
        let mut ran = Sums::default();
        for path in self.survey.paths() {
            let time = path.get(Measure::CpuTotal) + path.get(Measure::OverheadTotal);
            let time = time + path.get(Cause::Preempted.total());
            ran.add(self.survey.functions.of(path.record.function).whole, time);
        }
        let mut excused = Vec::new();
        loop {
            let (holdings, before) = (self.holdings(Cause::Gil, &excused), excused.len());
            for (&(id, _), holding) in &holdings {
                let longest = holding.threads.largest().map_or(0.0, |it| it.1);
                if ran.get(id) < longest * 0.7 && !excused.contains(&id) {
                    excused.push(id);
                }
            }
            if excused.len() == before {
                return holdings;
            }
        }
    }

    fn gil(&self) -> Option<Finding> {
        let holdings = self.gil_holdings();
        let (&(id, _), largest) = holdings.iter().max_by(|a, b| a.1.gain.total_cmp(&b.1.gain))?;
        let (waited, all) =
            (largest.threads.total(), holdings.values().map(|it| it.threads.total()).sum::<f64>());
        let threads = largest.waiting_threads();
        let mut did = format!("held the GIL while {threads} waited {} for it", time(waited));
        if waited < all * 0.9 {
            did += &format!("; other code caused {} more of such waiting", time(all - waited));
        }
        let gain = holdings.values().map(|it| it.gain).sum();
        Some(Finding { gain, ..self.finding(Kind::Gil, id, largest, did).explaining([id]) })
    }
}
