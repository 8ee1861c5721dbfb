//! What a budget has earned and not yet spent: CPU time, and switches of the interpreter's hooks.

use super::{MILLISECOND, SECOND};

/// A process that uses less of a core than this earns as if it used this much, so that a quiet service is recorded too.
const LEAST_LOAD: f64 = 0.05;
/// The cost of timing one request in a real server, where the code for it has left the processor's caches.
const TIMING_NS: f64 = 10_000.0;
/// Timing requests and writing windows cannot be put off, so where those alone take the budget, this share of it is still kept for bursts.
const LEAST_FOR_BURSTS: f64 = 0.1;
/// Each fund holds at most what a busy core earns in this time. A burst may overdraw them by as much.
const MOST_SAVED_NS: f64 = 30.0 * SECOND as f64;
/// The first bursts need not wait for what they cost.
const FIRST_GRANT_NS: f64 = 20.0 * MILLISECOND as f64;

/// The interpreter allows some eight million bursts in a process's life. Each fund of a young process earns one in each
/// fiftieth of its age, and the two of an old one about a million a year.
const AGE_PER_SWITCH: u64 = 50;
const SWITCH_EVERY_NS: std::ops::RangeInclusive<u64> = 100 * MILLISECOND..=60 * SECOND;
pub const MOST_SWITCHES: f64 = 10.0;

/// A reading of the process's clocks, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub wall: u64,
    pub cpu: u64,
}

pub struct Funds {
    /// Of the process's CPU time, from 0 to 1.
    pub share: f64,
    /// Nanoseconds for the bursts that come at random.
    routine: f64,
    /// Nanoseconds for the requests that are wanted in particular.
    reserve: f64,
    /// Nanoseconds that work which cannot be put off has cost. They come out of the coming earnings.
    owed: f64,
    pub routine_switches: f64,
    pub reserve_switches: f64,
    began_at: u64,
    pub earned_until: Usage,
}

impl Funds {
    pub fn new(share: f64, has_grant: bool, now: Usage) -> Self {
        let grant = if has_grant { FIRST_GRANT_NS } else { 0.0 };
        Self {
            share,
            routine: grant,
            reserve: grant,
            owed: 0.0,
            routine_switches: MOST_SWITCHES,
            reserve_switches: MOST_SWITCHES,
            began_at: now.wall,
            earned_until: now,
        }
    }

    fn limit(&self) -> f64 {
        self.share * MOST_SAVED_NS
    }

    /// `requests` have been timed since the last call.
    pub fn earn(&mut self, now: Usage, requests: u64) {
        let before = std::mem::replace(&mut self.earned_until, now);
        let (wall, cpu) =
            (now.wall.saturating_sub(before.wall), now.cpu.saturating_sub(before.cpu));
        let gross = self.share * (cpu as f64).max(wall as f64 * LEAST_LOAD);
        self.owe(requests as f64 * TIMING_NS);
        let paid = self.owed.min(gross * (1.0 - LEAST_FOR_BURSTS));
        self.owed -= paid;
        let net = gross - paid;
        let saved = (net / 2.0).min(self.limit() - self.reserve).max(0.0);
        self.reserve += saved;
        self.routine = (self.routine + net - saved).min(self.limit().max(self.routine));

        let earned = wall as f64 / self.switch_interval() as f64;
        for switches in [&mut self.routine_switches, &mut self.reserve_switches] {
            *switches = (*switches + earned).min(MOST_SWITCHES);
        }
    }

    /// The nanoseconds in which each fund earns a switch.
    pub fn switch_interval(&self) -> u64 {
        let age = self.earned_until.wall.saturating_sub(self.began_at);
        (age / AGE_PER_SWITCH).clamp(*SWITCH_EVERY_NS.start(), *SWITCH_EVERY_NS.end())
    }

    pub fn take_switch(&mut self, from_reserve: bool) {
        *if from_reserve { &mut self.reserve_switches } else { &mut self.routine_switches } -= 1.0;
    }

    pub fn owe(&mut self, cost: f64) {
        self.owed = (self.owed + cost).min(self.limit());
    }

    /// What the reserve cannot pay is owed by the routine bursts.
    pub fn spend(&mut self, cost: f64, from_reserve: bool) {
        let reserved = if from_reserve { cost.min(self.reserve) } else { 0.0 };
        self.reserve -= reserved;
        self.routine -= cost - reserved;
    }

    pub fn routine(&self) -> f64 {
        self.routine
    }

    /// Whether the two funds together are overdrawn by less than this share of the most that is allowed.
    pub fn owes_under(&self, share: f64) -> bool {
        self.routine + self.reserve > -self.limit() * share
    }
}
