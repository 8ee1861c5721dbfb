//! Which routes are owed a recording. A request's route is known only later, so it is guessed from the path's shape.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::Tag;

use super::{MILLISECOND, SECOND};
use crate::PathShape;

const MOST_ROUTES: usize = 2_000;
const MOST_SHAPES: usize = 8_000;
/// A route gets a turn if none of its requests has been recorded for this long, at least.
const TURN_EVERY_NS: u64 = 60 * SECOND;

/// A request is slow if it takes this many times the route's usual time, and this much more.
const SLOW_FACTOR: f64 = 3.0;
const SLOW_MARGIN_NS: f64 = 5.0 * MILLISECOND as f64;
/// The usual time means something after so many requests.
const LEAST_REQUESTS: u32 = 5;
/// A route has turned slow if two slow requests come within this time.
const SLOW_WITHIN_NS: u64 = 10 * SECOND;
/// Its requests are then recorded until so many slow ones have been, or so many of any kind.
const SLOW_WANTED: u32 = 3;
const MOST_TRIES: u32 = 50;
const SEARCH_EVERY_NS: u64 = 60 * SECOND;
/// A request hangs once it has taken this long, and this many times the usual.
const HANG_NS: u64 = SECOND;
const HANG_FACTOR: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    None,
    /// The route has gone unrecorded for long.
    Turn,
    /// The route has turned slow, or one of its requests hangs.
    Evidence,
}

#[derive(Default)]
struct Route {
    /// An estimate of the median, which each request moves by a small step.
    usual: f64,
    requests: u32,
    chosen_at: Option<u64>,
    slow_at: Option<u64>,
    search_began_at: Option<u64>,
    slow_wanted: u32,
    tries_left: u32,
}

impl Route {
    fn is_slow(&self, elapsed: u64) -> bool {
        self.requests >= LEAST_REQUESTS
            && elapsed as f64 > self.usual * SLOW_FACTOR + SLOW_MARGIN_NS
    }

    fn search(&mut self, now: u64) {
        if self.search_began_at.is_none_or(|at| now.saturating_sub(at) >= SEARCH_EVERY_NS) {
            self.search_began_at = Some(now);
            (self.slow_wanted, self.tries_left) = (SLOW_WANTED, MOST_TRIES);
        }
    }

    fn follow_median(&mut self, elapsed: f64) {
        self.requests = self.requests.saturating_add(1);
        let step = 1.0 + (1.0 / f64::from(self.requests)).max(0.02);
        self.usual = match self.requests {
            // The first requests warm the service up.
            ..LEAST_REQUESTS if self.requests == 1 || elapsed < self.usual => elapsed,
            _ if elapsed > self.usual => (self.usual * step).clamp(1.0, elapsed.max(1.0)),
            _ => (self.usual / step).max(elapsed),
        };
    }
}

#[derive(Default)]
pub struct Routes {
    /// `None` stands for the routes that have had no answer yet, and one of whose requests hangs.
    all: IndexMap<Option<Tag>, Route, FxBuildHasher>,
    /// Indices into `all`, by either half of a shape.
    by_shape: FxHashMap<u32, usize>,
}

impl Routes {
    fn find(&self, shape: PathShape) -> Option<usize> {
        self.by_shape.get(&shape.fine).or_else(|| self.by_shape.get(&shape.coarse)).copied()
    }

    #[inline]
    fn enter(&mut self, tag: Option<&Tag>, shape: PathShape) -> Option<&mut Route> {
        let guess = self.by_shape.get(&shape.fine).copied();
        if let Some(at) =
            guess.filter(|&at| self.all.get_index(at).is_some_and(|it| it.0.as_ref() == tag))
        {
            return Some(&mut self.all[at]);
        }
        self.learn_shape(tag, shape)
    }

    #[cold]
    fn learn_shape(&mut self, tag: Option<&Tag>, shape: PathShape) -> Option<&mut Route> {
        let has_room = self.all.len() < MOST_ROUTES;
        let at = match self.all.entry(tag.cloned()) {
            indexmap::map::Entry::Vacant(_) if !has_room => return None,
            entry => {
                let at = entry.index();
                entry.or_default();
                at
            }
        };
        if self.by_shape.len() >= MOST_SHAPES {
            self.by_shape.clear();
        }
        self.by_shape.extend([(shape.fine, at), (shape.coarse, at)]);
        Some(&mut self.all[at])
    }

    /// A turn can be had once in each `switch_interval`, which all the routes must share.
    pub fn claim(&self, shape: PathShape, switch_interval: u64, now: u64) -> Claim {
        let turn_every = TURN_EVERY_NS.max(switch_interval * self.all.len() as u64);
        match self.find(shape).map(|at| &self.all[at]) {
            Some(route) if route.slow_wanted > 0 && route.tries_left > 0 => Claim::Evidence,
            Some(route)
                if route.chosen_at.is_none_or(|at| now.saturating_sub(at) >= turn_every) =>
            {
                Claim::Turn
            }
            _ => Claim::None,
        }
    }

    pub fn note_chosen(&mut self, shape: PathShape, now: u64) {
        if let Some(route) = self.find(shape).map(|at| &mut self.all[at]) {
            (route.chosen_at, route.tries_left) = (Some(now), route.tries_left.saturating_sub(1));
        }
    }

    pub fn is_slow(&self, tag: &Tag, elapsed: u64) -> bool {
        self.all.get(&Some(tag.clone())).is_some_and(|it| it.is_slow(elapsed))
    }

    pub fn note_ended(
        &mut self,
        (tag, shape): (&Tag, PathShape),
        elapsed: u64,
        is_recorded: bool,
        now: u64,
    ) {
        let Some(route) = self.enter(Some(tag), shape) else { return };
        let is_slow = route.is_slow(elapsed);
        route.follow_median(elapsed as f64);
        if is_recorded {
            route.chosen_at = Some(now);
            route.slow_wanted = route.slow_wanted.saturating_sub(is_slow.into());
        } else if is_slow
            && route
                .slow_at
                .replace(now)
                .is_some_and(|at| now.saturating_sub(at) <= SLOW_WITHIN_NS.max(2 * elapsed))
        {
            route.search(now);
        }
    }

    /// For a request that is still open. Says whether it hangs, in which case its like are wanted.
    pub fn note_open(&mut self, shape: PathShape, elapsed: u64, now: u64) -> bool {
        let known = self.find(shape);
        let usual = known.map_or(0.0, |at| self.all[at].usual);
        let hangs = elapsed >= HANG_NS && elapsed as f64 >= usual * HANG_FACTOR;
        let route = match known {
            _ if !hangs => None,
            Some(at) => Some(&mut self.all[at]),
            None => self.enter(None, shape),
        };
        route.into_iter().for_each(|it| it.search(now));
        hangs
    }
}
