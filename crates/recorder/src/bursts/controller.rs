//! When the hooks are on, and which requests are recorded meanwhile.

use std::sync::Arc;

use slab::Slab;
use yrs_model::Tag;

use super::funds::{Funds, MOST_SWITCHES, Usage};
use super::routes::{Claim, Routes};
use super::{MILLISECOND, SECOND};
use crate::{Capture, PathShape};

/// What a burst is taken to cost until one has been measured.
const FIRST_COST_NS: f64 = 4.0 * MILLISECOND as f64;
/// Opening and closing a recorded request's capture costs about this. No meter sees it, as it happens outside the hook.
const CAPTURE_NS: u64 = 5_000;
/// About what recording adds to a request's CPU time.
const USUAL_SLOWDOWN: f64 = 0.4;
/// A burst waits for up to this many further requests once it can be paid for. Otherwise it would most often begin
/// with the request that follows a long one.
const MOST_SKIPPED: u32 = 8;
/// A burst for one route also records so many of the requests that overlap it, until it has cost this much. The first of
/// a crowd waits for nobody, and who holds a pool is seen only if the burst began before it was taken.
const MOST_OVERLAPPING: u32 = 24;
const MOST_OVERLAP_COST_NS: f64 = 15.0 * MILLISECOND as f64;
/// How much of the overdraft a route's turn may use. Evidence may use more.
const OVERDRAFT_FOR_TURN: f64 = 0.5;
const OVERDRAFT_FOR_EVIDENCE: f64 = 0.75;
/// With no request for this long, bursts begin by the clock, and each lasts this long at most.
const NO_REQUESTS_FOR_NS: u64 = 100 * MILLISECOND;
const CLOCK_BURST_NS: u64 = 200 * MILLISECOND;
/// Requests begin and end most bursts themselves, and waking a thread for this costs as much as timing a hundred of them.
const ADVANCE_WITH_REQUESTS_NS: u64 = 500 * MILLISECOND;
const ADVANCE_WITHOUT_REQUESTS_NS: u64 = 50 * MILLISECOND;
const ADVANCE_IN_BURST_NS: u64 = 10 * MILLISECOND;

/// A budget under this share also leaves the 99th percentile alone, where recording makes requests notably slower.
const SPARES_PERCENTILE_UNDER: f64 = 0.05;
const NOTABLE_SLOWDOWN: f64 = 0.05;
const MOST_SLOWED_SHARE: f64 = 0.006;
/// A burst also slows about so many requests that it does not record: those beside it, and the next few.
const ALSO_SLOWED: f64 = 8.0;
/// A service with too few requests for that still gets a burst this often.
const BURST_AT_LEAST_EVERY_NS: u64 = 5 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Resting,
    /// A burst, which records the requests that begin.
    Admitting,
    /// A burst that is on only until its requests have ended.
    Draining,
    /// Someone else has asked for exact recording, which the budget does not pay for.
    Exact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The budget has been asked for in this process.
    Asked,
    Forked,
}

/// Stands for an open request.
#[derive(Debug)]
pub struct Ticket(usize);

struct Open {
    shape: PathShape,
    began: u64,
    /// Only while the request is being recorded.
    capture: Option<Arc<Capture>>,
    is_known_to_hang: bool,
}

#[derive(Default)]
struct Burst {
    is_from_reserve: bool,
    /// For a burst that has begun by the clock.
    ends_at: Option<u64>,
    /// How many more requests it records because they overlap its own.
    overlapping_left: u32,
    cost: f64,
    /// Of its requests that have ended.
    elapsed: u64,
}

pub struct Controller {
    mode: Mode,
    are_hooks_on: bool,
    funds: Funds,
    routes: Routes,
    open: Slab<Open>,
    /// How many of those are being recorded.
    recording: usize,
    burst: Burst,
    rested_at: Usage,
    /// The routine funds at which the next burst is due, and how many requests it is then to let pass.
    due_at_funds: f64,
    to_skip: u32,
    /// How many more requests may be slowed. It is not kept to unless `slows_requests`.
    may_slow: f64,
    slows_requests: bool,
    unpaid_requests: u64,
    latest_request_at: u64,
    /// The process's CPU time when requests were last seen to be under way. `None` until there has been one.
    cpu_at_latest_request: Option<u64>,
    random: fastrand::Rng,
}

impl Controller {
    /// `share` is of the process's CPU time.
    pub fn new(share: f64, origin: Origin, now: Usage, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // A queue may fork for each job, and with a grant for each child every job would be recorded.
        let has_grant = origin == Origin::Asked || random.f64() < share / USUAL_SLOWDOWN;
        Self {
            mode: Mode::Resting,
            are_hooks_on: false,
            funds: Funds::new(share, has_grant, now),
            routes: Routes::default(),
            open: Slab::new(),
            recording: 0,
            burst: Burst::default(),
            rested_at: now,
            due_at_funds: FIRST_COST_NS,
            to_skip: 0,
            may_slow: 0.0,
            slows_requests: false,
            unpaid_requests: 0,
            latest_request_at: now.wall,
            cpu_at_latest_request: None,
            random,
        }
    }

    pub fn wants_hooks(&self) -> bool {
        self.mode != Mode::Resting
    }

    pub fn needs_switch(&self) -> bool {
        self.wants_hooks() != self.are_hooks_on
    }

    /// Whether what the hooks cost now comes out of the budget.
    pub fn is_in_burst(&self) -> bool {
        self.are_hooks_on && self.mode != Mode::Exact
    }

    /// Whether the burst has begun by the clock, and so in the middle of whatever was running.
    pub fn has_begun_by_clock(&self) -> bool {
        self.mode == Mode::Admitting && self.burst.ends_at.is_some()
    }

    pub fn set_terms(&mut self, share: f64, is_exact: bool) {
        self.funds.share = share;
        if is_exact {
            self.mode = Mode::Exact;
        } else if self.mode == Mode::Exact {
            self.burst = Burst::default();
            self.stop_admitting();
        }
    }

    /// Call once the hooks are on, and before they go off. Any request that is still being recorded is then cut.
    pub fn note_hooks(&mut self, are_on: bool) {
        self.are_hooks_on = are_on;
        if !are_on && self.recording > 0 {
            self.open.iter_mut().filter_map(|(_, it)| it.capture.take()).for_each(|it| it.cut());
            self.recording = 0;
        }
    }

    /// Ends a burst for which the hooks could not be switched on, and says whether there was one.
    pub fn give_up_unless_hooked(&mut self) -> bool {
        let is_in_vain = self.wants_burst() && !self.are_hooks_on;
        if is_in_vain {
            self.rest();
        }
        is_in_vain
    }

    /// Nanoseconds that a burst has cost since the last call.
    pub fn charge_burst(&mut self, cost: u64) {
        self.burst.cost += cost as f64;
        self.funds.spend(cost as f64, self.burst.is_from_reserve);
        if self.wants_burst() && !self.funds.owes_under(1.0) {
            self.rest();
        } else if self.mode == Mode::Admitting && self.funds.routine() <= 0.0 {
            self.stop_admitting();
        }
    }

    /// Nanoseconds that work which cannot be put off has cost, such as writing a window.
    pub fn charge_fixed(&mut self, cost: u64) {
        self.funds.owe(cost as f64);
    }

    fn wants_burst(&self) -> bool {
        matches!(self.mode, Mode::Admitting | Mode::Draining)
    }

    /// In how many nanoseconds [`Self::advance`] is next due.
    pub fn advance_in(&self) -> u64 {
        match self.cpu_at_latest_request {
            _ if self.are_hooks_on => ADVANCE_IN_BURST_NS,
            None => ADVANCE_WITHOUT_REQUESTS_NS,
            Some(_) => ADVANCE_WITH_REQUESTS_NS,
        }
    }

    pub fn advance(&mut self, now: Usage) {
        if self.unpaid_requests > 0 || !self.open.is_empty() {
            self.cpu_at_latest_request = Some(now.cpu);
        }
        self.funds.earn(now, std::mem::take(&mut self.unpaid_requests));
        for (_, open) in self.open.iter_mut().filter(|it| !it.1.is_known_to_hang) {
            let elapsed = now.wall.saturating_sub(open.began);
            open.is_known_to_hang = self.routes.note_open(open.shape, elapsed, now.wall);
        }
        let is_without_requests = self.open.is_empty()
            && now.wall.saturating_sub(self.latest_request_at) >= NO_REQUESTS_FOR_NS;
        // A burst in a process that is doing nothing would cost more than all that the process does.
        let unseen_since = self.rested_at.cpu.max(self.cpu_at_latest_request.unwrap_or(0));
        let has_worked = now.cpu.saturating_sub(unseen_since) as f64 >= self.due_at_funds;
        match self.mode {
            Mode::Resting if is_without_requests && has_worked && self.is_routine_due(now.wall) => {
                self.begin_burst(Mode::Admitting);
                self.burst.ends_at = Some(now.wall + CLOCK_BURST_NS);
            }
            Mode::Admitting
                if self.burst.ends_at.map_or(is_without_requests, |at| at <= now.wall) =>
            {
                self.stop_admitting()
            }
            _ => {}
        }
    }

    fn is_routine_due(&self, now: u64) -> bool {
        let has_waited_enough = !self.spares_percentile()
            || self.may_slow >= 2.0 * ALSO_SLOWED
            || now.saturating_sub(self.rested_at.wall) >= BURST_AT_LEAST_EVERY_NS;
        has_waited_enough
            && self.funds.routine() >= self.due_at_funds
            && (self.wants_hooks() || self.funds.routine_switches >= 1.0)
    }

    fn spares_percentile(&self) -> bool {
        self.slows_requests && self.funds.share < SPARES_PERCENTILE_UNDER
    }

    fn begin_burst(&mut self, mode: Mode) {
        self.mode = mode;
        self.burst = Burst { is_from_reserve: mode == Mode::Draining, ..Burst::default() };
        self.funds.take_switch(self.burst.is_from_reserve);
        self.may_slow = (self.may_slow - ALSO_SLOWED).max(0.0);
    }

    fn stop_admitting(&mut self) {
        if self.recording == 0 {
            self.rest();
        } else if std::mem::replace(&mut self.mode, Mode::Draining) != Mode::Draining {
            self.plan_next_burst();
        }
    }

    fn rest(&mut self) {
        let Burst { cost, elapsed, .. } = self.burst;
        self.mode = Mode::Resting;
        if elapsed > 0 {
            self.slows_requests = cost > elapsed as f64 * NOTABLE_SLOWDOWN;
        }
        self.plan_next_burst();
    }

    fn plan_next_burst(&mut self) {
        self.rested_at = self.funds.earned_until;
        self.due_at_funds = FIRST_COST_NS * (1.0 + 2.0 * self.random.f64());
        // Where the funds would pay for many such bursts, nearly every request is recorded, and none need be let pass.
        let is_scarce = self.funds.routine() < self.burst.cost * f64::from(MOST_SKIPPED);
        self.to_skip =
            if is_scarce || self.spares_percentile() { self.random.u32(..MOST_SKIPPED) } else { 0 };
    }

    /// Whether a request that begins now is to be recorded. If so the hooks may need switching on first.
    #[inline]
    pub fn choose(&mut self, shape: PathShape, now: u64) -> bool {
        match self.mode {
            Mode::Exact => {}
            Mode::Admitting => {}
            Mode::Resting if self.is_routine_due(now) && self.to_skip == 0 => {
                self.begin_burst(Mode::Admitting)
            }
            // One request that stays open, such as a stream, must not keep all others from being recorded.
            Mode::Draining if self.is_routine_due(now) && self.to_skip == 0 => {
                (self.mode, self.burst.is_from_reserve) = (Mode::Admitting, false);
            }
            Mode::Resting | Mode::Draining => {
                self.to_skip -= u32::from(self.to_skip > 0 && self.is_routine_due(now));
                let least_switches =
                    match self.routes.claim(shape, self.funds.switch_interval(), now) {
                        Claim::Evidence if self.funds.owes_under(OVERDRAFT_FOR_EVIDENCE) => 1.0,
                        Claim::Turn if self.funds.owes_under(OVERDRAFT_FOR_TURN) => {
                            MOST_SWITCHES / 2.0
                        }
                        _ => return self.mode == Mode::Draining && self.admits_overlapping(),
                    };
                if self.mode == Mode::Resting {
                    if self.funds.reserve_switches < least_switches {
                        return false;
                    }
                    self.begin_burst(Mode::Draining);
                }
                (self.burst.is_from_reserve, self.burst.overlapping_left) =
                    (true, MOST_OVERLAPPING);
            }
        }
        true
    }

    fn admits_overlapping(&mut self) -> bool {
        let admits = self.burst.overlapping_left > 0 && self.burst.cost < MOST_OVERLAP_COST_NS;
        self.burst.overlapping_left -= u32::from(admits);
        admits
    }

    /// Follows [`Self::choose`]. A capture that was chosen is cut unless the hooks are on by now.
    pub fn begin(&mut self, capture: &Arc<Capture>, is_chosen: bool, now: u64) -> Ticket {
        let (shape, is_recorded) =
            (capture.path_shape(), is_chosen && self.are_hooks_on && self.wants_hooks());
        let ticket = self.begin_timing(shape, now);
        capture.put_under_budget();
        if is_recorded {
            self.open[ticket.0].capture = Some(capture.clone());
            self.recording += 1;
            self.may_slow = (self.may_slow - 1.0).max(0.0);
            self.routes.note_chosen(shape, now);
        } else {
            capture.cut();
        }
        let is_spent =
            self.mode == Mode::Admitting && self.spares_percentile() && self.may_slow < 1.0;
        if is_spent || is_chosen && self.mode == Mode::Draining {
            self.stop_admitting();
        }
        ticket
    }

    /// As [`Self::begin`], for a request that was not chosen and has no capture.
    #[inline]
    pub fn begin_timing(&mut self, shape: PathShape, now: u64) -> Ticket {
        (self.latest_request_at, self.unpaid_requests) = (now, self.unpaid_requests + 1);
        self.may_slow += MOST_SLOWED_SHARE;
        Ticket(self.open.insert(Open { shape, began: now, capture: None, is_known_to_hang: false }))
    }

    /// Marks a recorded request that has been unusually slow. Call before its capture is closed.
    pub fn mark_if_slow(&self, Ticket(key): &Ticket, tag: &Tag, elapsed: u64) {
        let capture = self.open.get(*key).and_then(|it| it.capture.as_ref());
        if let Some(capture) = capture.filter(|_| self.routes.is_slow(tag, elapsed)) {
            capture.mark_slow();
        }
    }

    /// `outcome` is the request's tag and elapsed time, unless it has been abandoned.
    #[inline]
    pub fn end(&mut self, Ticket(key): Ticket, outcome: Option<(&Tag, u64)>, now: u64) {
        let Some(Open { shape, capture, .. }) = self.open.try_remove(key) else { return };
        self.latest_request_at = now;
        if let Some((tag, elapsed)) = outcome {
            self.routes.note_ended((tag, shape), elapsed, capture.is_some(), now);
            self.burst.elapsed += if capture.is_some() { elapsed } else { 0 };
        }
        if capture.is_some() {
            self.recording -= 1;
            if self.is_in_burst() {
                self.charge_burst(CAPTURE_NS);
            }
            if self.mode == Mode::Draining {
                self.stop_admitting();
            }
        }
    }
}
