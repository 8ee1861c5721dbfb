//! Finds the stage that sets a pipeline's pace.
//!
//! The critical path goes through whichever work ends last, which is the last stage. If that stage
//! keeps waiting for its queue, nothing is gained there: the time belongs to a busier one before it.

use rustc_hash::FxHashMap;
use yrs_model::FunctionId;

/// All the work of one function that lasts for most of the run.
#[derive(Clone, Copy, Default)]
pub struct Stage {
    /// The number of threads or tasks.
    pub workers: f64,
    /// The workers' time that is not idle, including awaits.
    pub busy: f64,
    pub busy_on_path: f64,
    /// Waiting for a queue or the like, on the critical path.
    pub starved_on_path: f64,
    /// Whether the stage puts items in a queue.
    pub feeds: bool,
}

impl Stage {
    fn on_path(&self) -> f64 {
        self.busy_on_path + self.starved_on_path
    }

    fn busy_each(&self) -> f64 {
        self.busy / self.workers.max(1.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pipeline {
    pub last: FunctionId,
    /// The part of the last stage's time on the critical path that is still to be gained.
    pub last_share: f64,
    pub slowest: FunctionId,
    /// The part of the slowest stage's whole time that is to be gained.
    pub slowest_share: f64,
}

pub fn pipeline(stages: &FxHashMap<FunctionId, Stage>) -> Option<Pipeline> {
    let starved = stages.iter().filter(|(_, it)| it.starved_on_path > 0.0);
    let (&last, end) = starved.max_by(|a, b| a.1.on_path().total_cmp(&b.1.on_path()))?;
    let feeders = stages.iter().filter(|&(&id, it)| it.feeds && id != last);
    let (&slowest, feeder) = feeders.max_by(|a, b| a.1.busy_each().total_cmp(&b.1.busy_each()))?;
    let taken = feeder.busy_each().min(end.on_path());
    (taken > end.busy_on_path.max(feeder.on_path())).then(|| Pipeline {
        last,
        last_share: ((end.on_path() - taken) / end.busy_on_path.max(1.0)).min(1.0),
        slowest,
        slowest_share: taken / feeder.busy,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(workers: f64, busy: f64, last: [f64; 2]) -> Option<[f64; 2]> {
        let feeder = Stage { workers, busy, feeds: true, ..Stage::default() };
        let [busy_on_path, starved_on_path] = last;
        let last = Stage { busy_on_path, starved_on_path, ..Stage::default() };
        let found = pipeline(&[(0, feeder), (1, last)].into_iter().collect())?;
        Some([found.slowest_share, found.last_share])
    }

    #[test]
    fn the_last_stage_keeps_what_the_slowest_leaves() {
        assert_eq!(shares(1.0, 90.0, [80.0, 20.0]), Some([1.0, 0.125]));
        assert_eq!(shares(4.0, 360.0, [80.0, 20.0]), Some([0.25, 0.125]));
        assert_eq!(shares(1.0, 100.0, [90.0, 100.0]), Some([1.0, 1.0]));
    }

    #[test]
    fn a_last_stage_that_is_the_busiest_keeps_it_all() {
        assert_eq!(shares(1.0, 70.0, [80.0, 20.0]), None);
        assert_eq!(shares(1.0, 90.0, [80.0, 0.0]), None);
    }
}
