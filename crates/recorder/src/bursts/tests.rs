//! A simulated service with one worker, whose requests cost half as much again while they are recorded.

use std::collections::BTreeMap;

use yrs_model::Tag;

use super::{Controller, MILLISECOND, Origin, SECOND, Usage};
use crate::{Capture, Labels, PathShape};

const SWITCH_NS: u64 = MILLISECOND;

struct Service {
    controller: Controller,
    now: Usage,
    advanced_at: u64,
    bursts: u64,
    cost: u64,
    /// How many requests there were, and how many were recorded, by route and length.
    counts: BTreeMap<(&'static str, u64), (u64, u64)>,
}

impl Service {
    fn new(share: f64) -> Self {
        let (now, (advanced_at, bursts, cost, counts)) = Default::default();
        Self {
            controller: Controller::new(share, Origin::Asked, now, 1),
            now,
            advanced_at,
            bursts,
            cost,
            counts,
        }
    }

    fn switch(&mut self) {
        if self.controller.needs_switch() {
            let are_on = self.controller.wants_hooks();
            self.controller.note_hooks(are_on);
            self.bursts += u64::from(are_on);
            self.cost += SWITCH_NS;
            self.controller.charge_fixed(SWITCH_NS);
        }
    }

    fn pass(&mut self, wall: u64, cpu: u64) {
        self.now = Usage { wall: self.now.wall + wall, cpu: self.now.cpu + cpu };
        if self.controller.is_in_burst() {
            self.cost += cpu / 2;
            self.controller.charge_burst(cpu / 2);
        }
        if self.now.wall - self.advanced_at >= self.controller.advance_in() {
            self.advanced_at = self.now.wall;
            self.controller.advance(self.now);
        }
        self.switch();
    }

    /// Says whether the request was recorded whole.
    fn serve(&mut self, route: &'static str, length: u64) -> bool {
        let capture = Capture::inside(&Labels::default(), true).unwrap();
        capture.set_path_shape(PathShape::of_name(&route));
        let is_chosen = self.controller.choose(capture.path_shape(), self.now.wall);
        self.switch();
        let ticket = self.controller.begin(&capture, is_chosen, self.now.wall);
        let steps = length.div_ceil(100 * MILLISECOND);
        (0..steps).for_each(|_| self.pass(length / steps, length / steps));
        self.controller.end(ticket, Some((&Tag::Text(route.into()), length)), self.now.wall);
        self.switch();
        let counts = self.counts.entry((route, length)).or_default();
        *counts = (counts.0 + 1, counts.1 + u64::from(!capture.is_cut()));
        !capture.is_cut()
    }

    fn serve_for(&mut self, time: u64, route: &'static str, length: u64) {
        (0..time / length).for_each(|_| _ = self.serve(route, length));
    }

    fn recorded_share(&self, route: &'static str, length: u64) -> f64 {
        let (all, recorded) = self.counts[&(route, length)];
        recorded as f64 / all as f64
    }
}

#[test]
fn a_busy_service_spends_no_more_than_its_budget() {
    for share in [0.01, 0.02, 0.1] {
        let mut service = Service::new(share);
        service.serve_for(600 * SECOND, "a", 5 * MILLISECOND);
        let spent = service.cost as f64 / service.now.cpu as f64;
        assert!(spent <= share && service.bursts >= 100, "{spent} of {share}");
    }
}

#[test]
fn requests_that_cost_the_hook_nothing_still_end_a_burst() {
    let mut service = Service::new(0.02);
    (0..20_000).for_each(|_| _ = service.serve("a", 0));
    // The first grant of 20 ms pays for so many captures.
    assert_eq!(service.counts[&("a", 0)], (20_000, 4_000));
}

#[test]
fn a_small_budget_slows_fewer_than_one_request_in_a_hundred() {
    let mut service = Service::new(0.02);
    service.serve_for(120 * SECOND, "a", MILLISECOND);
    assert!((0.001..0.01).contains(&service.recorded_share("a", MILLISECOND)));
}

#[test]
fn long_and_short_requests_are_as_likely_to_be_recorded() {
    // Every fourth is long, and neither is slow enough to be sought out.
    let (mut service, [short, long]) = (Service::new(0.1), [MILLISECOND / 2, 5 * MILLISECOND]);
    for n in 0..100_000 {
        service.serve("a", if n % 4 == 0 { long } else { short });
    }
    let ratio = service.recorded_share("a", long) / service.recorded_share("a", short);
    assert!((0.95..1.05).contains(&ratio), "{ratio}");
}

#[test]
fn a_day_of_bursts_is_far_below_a_days_share_of_the_interpreters_limit() {
    let mut service = Service::new(0.02);
    let mut bursts_in_day = || {
        let before = service.bursts;
        for _ in 0..86_400 {
            service.serve("a", MILLISECOND);
            service.pass(999 * MILLISECOND, 0);
        }
        service.bursts - before
    };
    let [_first, second] = [(); 2].map(|()| bursts_in_day());
    assert!((24 * 60..8_388_607 / 365 / 5).contains(&second), "{second}");
}

#[test]
fn a_rare_route_gets_its_turn() {
    let mut service = Service::new(0.02);
    service.serve_for(10 * SECOND, "busy", MILLISECOND);
    service.serve("rare", MILLISECOND);
    for _ in 0..5 {
        service.serve_for(61 * SECOND, "busy", MILLISECOND);
        assert!(service.serve("rare", MILLISECOND));
    }
}

#[test]
fn a_route_that_turns_slow_is_recorded_at_once() {
    let mut service = Service::new(0.02);
    service.serve_for(100 * SECOND, "a", MILLISECOND);
    let recorded = [(); 5].map(|()| service.serve("a", 50 * MILLISECOND));
    assert_eq!(recorded[2..], [true; 3]);
}

#[test]
fn a_request_that_hangs_has_the_next_of_its_like_recorded() {
    let mut service = Service::new(0.02);
    service.serve_for(100 * SECOND, "a", MILLISECOND);
    let _hung = service.controller.begin_timing(PathShape::of_name(&"a"), service.now.wall);
    service.pass(2 * SECOND, 0);
    assert_eq!([(); 10].map(|()| service.serve("a", MILLISECOND)), [true; 10]);
}

#[test]
fn a_request_that_overdraws_the_budget_is_cut() {
    let mut service = Service::new(0.02);
    assert!(!service.serve("a", 100 * SECOND));
    assert!(service.bursts == 1 && service.cost < SECOND);
}

#[test]
fn exact_recording_takes_every_request_and_the_budget_then_resumes() {
    let mut service = Service::new(0.02);
    service.controller.set_terms(0.02, true);
    service.serve_for(10 * SECOND, "a", MILLISECOND);
    service.controller.set_terms(0.02, false);
    service.serve_for(10 * SECOND, "b", MILLISECOND);
    assert_eq!(service.recorded_share("a", MILLISECOND), 1.0);
    assert!((0.0001..0.05).contains(&service.recorded_share("b", MILLISECOND)));
}

#[test]
fn an_old_process_with_many_routes_records_busy_and_rare_ones_alike() {
    const RARE: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let mut service = Service::new(0.02);
    for second in 0..4 * 3600 {
        if second == 3 * 3600 {
            service.counts.clear();
        }
        service.serve_for(20 * MILLISECOND, "busy", MILLISECOND);
        if second % 10 == 0 {
            service.serve(RARE[second / 10 % RARE.len()], MILLISECOND);
        }
        service.pass(980 * MILLISECOND, 0);
    }
    assert!(service.counts[&("busy", MILLISECOND)].1 >= 60, "{:?}", service.counts);
    assert!(service.counts.values().all(|it| it.1 >= 2), "{:?}", service.counts);
}

#[test]
fn saves_that_cost_more_than_the_budget_leave_some_bursts() {
    let mut service = Service::new(0.02);
    for minute in 0..10 {
        service.controller.charge_fixed(10 * SECOND);
        let before = service.bursts;
        service.serve_for(60 * SECOND, "a", 10 * MILLISECOND);
        assert!(service.bursts > before, "minute {minute}");
    }
}

#[test]
fn few_of_many_forked_children_record_their_first_request() {
    let chooses = |&seed: &u64| {
        Controller::new(0.02, Origin::Forked, Usage::default(), seed)
            .choose(PathShape::default(), 0)
    };
    assert!((20..100).contains(&(0..1000).filter(chooses).count()));
}

#[test]
fn a_service_that_falls_idle_gets_no_burst_by_the_clock() {
    let mut service = Service::new(0.5);
    for _ in 0..20 {
        service.serve_for(SECOND / 4, "a", MILLISECOND);
        let before = service.bursts;
        (0..20).for_each(|_| service.pass(100 * MILLISECOND, 0));
        assert_eq!(service.bursts, before);
    }
}

#[test]
fn a_routes_turn_records_the_crowd_that_comes_with_its_first_request() {
    let mut service = Service::new(0.02);
    service.serve_for(10 * SECOND, "busy", MILLISECOND);
    service.serve("rare", MILLISECOND);
    service.serve_for(61 * SECOND, "busy", MILLISECOND);
    let mut begin = || {
        let capture = Capture::inside(&Labels::default(), true).unwrap();
        capture.set_path_shape(PathShape::of_name(&"rare"));
        let is_chosen = service.controller.choose(capture.path_shape(), service.now.wall);
        service.switch();
        service.controller.begin(&capture, is_chosen, service.now.wall);
        is_chosen
    };
    let chosen = (0..100).filter(|_| begin()).count();
    assert!((6..50).contains(&chosen), "{chosen}");
}
