//! What a profile is known to lack: a process, a window, or calls that could not be recorded.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Text;

const MOST_DESCRIBED: usize = 20;

/// One program in one process: an exec keeps the pid, and begins another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessInstance {
    pub pid: u32,
    /// Nanoseconds since the Unix epoch.
    pub since_ns: u64,
}

impl ProcessInstance {
    /// Whether this can be the `expected` instance: the same pid, begun no earlier.
    pub fn follows(self, expected: Self) -> bool {
        self.pid == expected.pid && self.since_ns >= expected.since_ns
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub text: Text,
    /// The gap closes if a window of this process instance is added.
    pub awaits: Option<ProcessInstance>,
}

/// Consecutive windows of one process instance, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Windows {
    #[serde(rename = "life")]
    pub instance: ProcessInstance,
    pub first: u32,
    /// [`Self::END`] if the windows reach the end of the process instance.
    pub last: u32,
    /// Tells apart the runs of `yrs run` that have saved to a directory. Zero for any other.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub launch: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Windows {
    pub const END: u32 = u32::MAX;
}

/// In nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub since_ns: u64,
    pub until_ns: u64,
}

impl Period {
    /// A window goes by its middle, so that it is in exactly one of two periods that meet.
    pub fn has(self, window: Self) -> bool {
        (self.since_ns..self.until_ns).contains(&window.since_ns.midpoint(window.until_ns))
    }

    fn and(self, other: Self) -> Self {
        Self {
            since_ns: self.since_ns.min(other.since_ns),
            until_ns: self.until_ns.max(other.until_ns),
        }
    }
}

/// The result of [`Self::add`] does not depend on the order of additions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    pub known: BTreeSet<Gap>,
    /// The windows present, from which the missing ones follow. Adjacent runs are always joined.
    windows: BTreeSet<Windows>,
    /// From the start of the first of them to the end of the last, for those that were saved in a directory.
    pub period: Option<Period>,
}

impl Gaps {
    pub fn note(&mut self, text: impl Into<Text>) {
        self.known.insert(Gap { text: text.into(), awaits: None });
    }

    pub fn windows(&self) -> impl Iterator<Item = Windows> {
        self.windows.iter().copied()
    }

    pub fn add_windows(&mut self, mut new: Windows) {
        let first = new.last.saturating_add(1);
        let latest = Windows { first, last: Windows::END, launch: u64::MAX, ..new };
        let touches = |old: &&Windows, new: Windows| {
            old.instance == new.instance && old.last.saturating_add(1) >= new.first
        };
        while let Some(&old) = self.windows.range(..=latest).last().filter(|it| touches(it, new)) {
            self.windows.remove(&old);
            (new.first, new.last) = (new.first.min(old.first), new.last.max(old.last));
        }
        self.windows.insert(new);
    }

    pub fn add(&mut self, other: Self) {
        self.known.extend(other.known);
        self.period = self.period.into_iter().chain(other.period).reduce(Period::and);
        for windows in other.windows {
            self.add_windows(windows);
        }
    }

    fn has_window_of(&self, expected: ProcessInstance) -> bool {
        let earliest = Windows { instance: expected, first: 0, last: 0, launch: 0 };
        let next = self.windows.range(earliest..).next();
        next.is_some_and(|windows| windows.instance.follows(expected))
    }

    /// A sentence for each gap, up to a limit.
    pub fn describe(&self) -> Vec<String> {
        let open = self.known.iter().filter(|it| !it.awaits.is_some_and(|l| self.has_window_of(l)));
        let runs: Vec<_> = self.windows().collect();
        let windows = runs.chunk_by(|a, b| a.instance == b.instance).flat_map(missing_windows);
        let launches: BTreeSet<_> = runs.iter().map(|it| it.launch).filter(|&it| it != 0).collect();
        let several = (launches.len() > 1)
            .then(|| format!("the files of {} separate runs are added up", launches.len()));
        let open = open.map(|gap| gap.text.to_string());
        let mut all: Vec<_> = several.into_iter().chain(open).chain(windows).collect();
        if let more @ 2.. = all.len().saturating_sub(MOST_DESCRIBED) {
            all.truncate(MOST_DESCRIBED);
            all.push(format!("and {more} more gaps"));
        }
        all
    }

    /// [`Self::describe`] without missing windows. Only a process instance that has ended closes a gap here.
    pub fn describe_known(&self) -> Vec<String> {
        let ended = self.windows().filter(|windows| windows.last == Windows::END);
        let windows = ended.map(|windows| Windows { first: 0, ..windows }).collect();
        Self { known: self.known.clone(), windows, period: None }.describe()
    }
}

/// `runs` are one process instance's, in order. Messages count windows from one, as file names do.
fn missing_windows(runs: &[Windows]) -> Vec<String> {
    let (pid, mut next, mut missing) = (runs[0].instance.pid, 0, Vec::new());
    for run in runs {
        let (from, to) = (next + 1, u64::from(run.first));
        if from == to {
            missing.push(format!("window {to} of process {pid} is missing"));
        } else if from < to {
            missing.push(format!("windows {from} to {to} of process {pid} are missing"));
        }
        next = u64::from(run.last) + 1;
    }
    if next <= Windows::END.into() {
        let why = "it was still running, or was killed";
        missing.push(format!("the end of process {pid} is missing: {why}"));
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTANCE: ProcessInstance = ProcessInstance { pid: 7, since_ns: 100 };

    fn with(runs: &[(u32, u32)]) -> Gaps {
        let mut gaps = Gaps::default();
        for &(first, last) in runs {
            gaps.add_windows(Windows { instance: INSTANCE, first, last, launch: 0 });
        }
        gaps
    }

    #[test]
    fn windows_join_up_in_any_order() {
        let mut runs = [(0, 0), (1, 1), (2, 4), (3, 3), (5, 5), (6, Windows::END)];
        for seed in 0..100 {
            fastrand::Rng::with_seed(seed).shuffle(&mut runs);
            assert_eq!(with(&runs), with(&[(0, Windows::END)]), "seed {seed}");
        }
        assert!(with(&runs).describe().is_empty());
    }

    #[test]
    fn each_missing_run_is_named() {
        assert_eq!(
            with(&[(1, 1), (5, 6)]).describe(),
            [
                "window 1 of process 7 is missing",
                "windows 3 to 5 of process 7 are missing",
                "the end of process 7 is missing: it was still running, or was killed",
            ]
        );
    }

    #[test]
    fn a_gap_closes_only_for_the_instance_that_it_awaits() {
        for (pid, since_ns, is_open) in [(7, 100, false), (7, 101, true), (6, 0, true)] {
            let mut gaps = with(&[(0, Windows::END)]);
            let awaits = Some(ProcessInstance { pid, since_ns });
            gaps.known.insert(Gap { text: "late".into(), awaits });
            assert_eq!(gaps.describe() == ["late"], is_open);
        }
    }
}
