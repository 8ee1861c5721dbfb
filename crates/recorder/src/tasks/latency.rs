//! Gives each work's elapsed time to its long calls and its waits.

use yrs_model::{Cause, LEAST_LONG_NS, NONE, Spent, What};

use crate::recorder::calls::Recorder;
use crate::stack::call::{Call, Ending, Place, StrandId, flag};
use crate::stack::running::{Away, Running, StrandBooks};
use crate::work::{BranchRef, Waiting, Work};

/// A coroutine that takes less than this by itself only passes an `await` on.
const THIN_NS: u64 = 5_000;

impl Recorder {
    pub(crate) fn books(&mut self, strand: StrandId) -> StrandBooks<'_> {
        StrandBooks { strands: &mut self.strands, strand, shared: &self.shared }
    }

    #[inline]
    pub(crate) fn branch_of(&mut self, place: Place) -> BranchRef {
        let path =
            if place.overflow == NONE { place.path } else { self.tree.path_of(place.overflow) };
        self.branches.get(&path).copied().unwrap_or_else(|| self.find_branch(path))
    }

    #[cold]
    fn find_branch(&mut self, mut path: u32) -> BranchRef {
        let (paths, mut missing) = (&self.tree.paths, Vec::new());
        while path != NONE && !self.branches.contains_key(&path) && paths[path].branch() == NONE {
            missing.push(path);
            path = paths[path].parent();
        }
        let known = match path {
            NONE => BranchRef::ROOT,
            _ => *self
                .branches
                .entry(path)
                .or_insert_with(|| self.shared.branches.get(paths[path].branch())),
        };
        missing.into_iter().rfold(known, |parent, path| {
            *self.branches.entry(path).or_insert(self.shared.branches.child(
                parent.id,
                paths[path].site,
                false,
            ))
        })
    }

    pub(crate) fn rest_of_stack(&self) -> Box<Running> {
        Running::new(Work::new(false, self.resumed_at), NONE, None, 0)
    }

    /// Lends `act` the work that the running stack is doing.
    #[inline]
    pub(crate) fn with_work<R>(&mut self, act: impl FnOnce(&mut Self, &mut Running) -> R) -> R {
        let mut running = self.stack.works.pop().unwrap_or_else(|| self.rest_of_stack());
        let result = act(self, &mut running);
        self.stack.works.push(running);
        result
    }

    /// Gives the call at this depth what its callees and waits have left of its step, or of all of it.
    fn spend(&mut self, work: &mut Work, depth: usize, is_whole: bool, now: u64) -> BranchRef {
        let (branch, extra) = (self.branch_of(self.stack.place(depth)), self.stack.extra(depth));
        let awaits = self.stack.calls[depth].has(flag::AWAITS);
        let from =
            if awaits && work.is_task && is_whole { extra.began() } else { extra.step_began };
        let waiting = if awaits { Waiting::Never } else { branch.waiting(Waiting::Never) };
        if awaits || !branch.is_inside_wait {
            work.spend(
                &mut self.books(self.strand),
                (branch, Spent::OnStack),
                waiting,
                (from, now),
            );
        }
        branch
    }

    /// Gives a thin coroutine's own time to its caller, if it is one, and says so.
    #[inline(always)]
    fn pass_on_thin(&mut self, depth: usize, now: u64) -> Option<()> {
        let caller = depth.checked_sub(1).filter(|_| self.stack.calls[depth].has(flag::AWAITS))?;
        let (ours, theirs) = (self.stack.extra(depth), self.stack.extra(caller));
        let running = self.stack.works.last_mut()?;
        (running.work.is_task && running.depth < Some(depth) && now - ours.step_began < THIN_NS)
            .then_some(())?;
        let work = &mut running.work;
        (!work.needs_cut() && work.covered().pass_on((ours.began(), now), THIN_NS, theirs.began()))
            .then_some(())
    }

    /// The innermost call is long, and is about to leave the stack.
    #[inline(never)]
    pub(crate) fn note_long(&mut self, depth: usize, ending: Ending, now: u64) {
        let is_plain = ending == Ending::Call && self.least_drawn == u64::MAX;
        if !is_plain || self.pass_on_thin(depth, now).is_none() {
            self.note_thick(depth, ending, now);
        }
    }

    #[inline(never)]
    fn note_thick(&mut self, depth: usize, ending: Ending, now: u64) {
        self.with_work(|recorder, running| {
            let branch = recorder.spend(&mut running.work, depth, ending != Ending::Step, now);
            let (call, from) =
                (recorder.stack.calls[depth], recorder.stack.extra(depth).step_began);
            if recorder.least_drawn != u64::MAX {
                recorder.draw_call(running, depth, ending, now);
            }
            if running.work.is_task && now - from >= LEAST_LONG_NS {
                running.step.get_or_insert_default().note_call(branch.id, from, now, || {
                    let is_coroutine = |it: &&Call| it.has(flag::AWAITS) && !it.has(flag::REGION);
                    let coroutine = recorder.stack.calls[..=depth].iter().rfind(is_coroutine);
                    let marks = recorder.owner(recorder.tree[call.node].strand).marks.clone();
                    (marks, coroutine.map_or(NONE, |it| recorder.tree.paths[it.path].site))
                });
            }
            if running.work.needs_cut() {
                recorder.cut(running, depth + 1, now);
            }
        });
    }

    /// Gives the work's calls below this depth their time so far. Short ones count as their callers.
    pub(crate) fn cut(&mut self, running: &mut Running, above: usize, now: u64) {
        let first = running.depth.unwrap_or(0);
        for depth in (first..above).rev() {
            if running.work.covered().is_whole(now) {
                return;
            }
            if Some(depth) == running.depth
                || self.stack.extra(depth).call_time(now) >= LEAST_LONG_NS
            {
                self.spend(&mut running.work, depth, true, now);
            }
        }
        running.work.covered().cover_all(now);
    }

    /// The innermost call begins to await, or its greenlet is parked.
    #[inline(always)]
    pub(crate) fn go_away(&mut self, running: &mut Running, directly: Waiting, now: u64) {
        let Some(depth) = self.stack.calls.len().checked_sub(1) else { return };
        if running.work.needs_cut() {
            self.cut(running, depth + 1, now);
        }
        let lane = if running.work.is_task { running.id } else { self.stack.lane };
        let (branch, strand) = (self.branch_of(self.stack.place(depth)), self.strand);
        running.away = Some(Away {
            branch,
            waiting: branch.waiting(directly),
            began: now,
            since: now,
            strand,
            lane,
            next: self.stack.next_out(now),
        });
    }

    /// Books the time that it has been away so far.
    #[inline]
    pub(crate) fn spend_away(&mut self, running: &mut Running, strand: StrandId, now: u64) {
        if let Some(away) = &mut running.away {
            let since = std::mem::replace(&mut away.since, now).min(now);
            let what =
                if running.work.is_task { What::Await } else { What::Wait(Cause::Parked, false) };
            self.draw(strand, (away.lane, what), (since, now), None);
            running.work.spend(
                &mut self.books(strand),
                (away.branch, Spent::Awaiting),
                away.waiting,
                (since, now),
            );
        }
    }

    /// Books the latency so far of all work.
    pub fn settle_works(&mut self, is_last: bool, now: u64) {
        if self.is_paused() {
            return;
        }
        if self.stack.works.first().is_none_or(|running| running.depth.is_some()) {
            self.stack.works.insert(0, self.rest_of_stack());
        }
        let (mut works, mut above) =
            (std::mem::take(&mut self.stack.works), self.stack.calls.len());
        for running in works.iter_mut().rev() {
            // A reader on another thread may come between two of a task's suspensions.
            self.spend_away(running, self.strand, now);
            self.cut(running, above, now);
            running.work.settle(&mut self.books(self.strand), is_last);
            let first = running.depth.unwrap_or(0);
            for depth in (first..above).filter(|_| self.least_drawn != u64::MAX) {
                self.draw_call(running, depth, Ending::SoFar, now);
            }
            above = first;
        }
        (self.stack.works, self.stack.drawn_until) = (works, now);

        let (mut parked, mut tasks) =
            (std::mem::take(&mut self.parked), std::mem::take(&mut self.tasks));
        for running in
            parked.values_mut().flat_map(|it| &mut it.stack.works).chain(tasks.values_mut())
        {
            if let Some(Away { strand, .. }) = running.away {
                self.spend_away(running, strand, now);
                running.work.settle(&mut self.books(strand), is_last);
            }
        }
        (self.parked, self.tasks) = (parked, tasks);
    }
}
