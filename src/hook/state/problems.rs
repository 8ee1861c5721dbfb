//! What has gone wrong with recording. Each becomes a warning once, and a gap in every profile.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use yrs_model::Gaps;

#[derive(Clone, Copy)]
pub enum Problem {
    HookDisplaced,
    LinesBlocked,
    InternalError,
    ThreadStuck,
    MemoryTight,
    MemoryOut,
    HookRefused,
    CodeFolded,
}

/// With the name that docs/messages.md gives each, and what it means.
const ALL: [(Problem, &str, &str); 8] = [
    (
        Problem::HookDisplaced,
        "hook-displaced",
        "another tool replaced the profiler's hook for a time, so calls are missing from this session",
    ),
    (
        Problem::LinesBlocked,
        "lines-blocked",
        "a debugger or coverage tool holds the trace function, so lines are missing",
    ),
    (
        Problem::InternalError,
        "internal-error",
        "the profiler failed while handling an event, so its figures may be wrong; please report this",
    ),
    (
        Problem::ThreadStuck,
        "thread-stuck",
        "a thread was held up in the middle of an event, so its work is missing",
    ),
    (
        Problem::MemoryTight,
        "memory-tight",
        "memory ran short, so some call paths are folded; totals and edges are still exact",
    ),
    (
        Problem::MemoryOut,
        "memory-out",
        "memory ran out, so recording paused: calls are missing, and open ones were cut short",
    ),
    (
        Problem::HookRefused,
        "hook-refused",
        "this process has switched profilers on and off as often as Python allows, so calls are missing",
    ),
    (
        Problem::CodeFolded,
        "code-folded",
        "so much code was generated and freed that later functions share rows, in the file <generated>",
    ),
];

impl Problem {
    pub fn warning(self) -> String {
        let (_, name, meaning) = ALL[self as usize];
        format!("[{name}] {meaning}")
    }
}

#[derive(Default)]
pub struct Problems {
    noted: AtomicU8,
    reported: AtomicU8,
}

fn among(bits: u8) -> impl Iterator<Item = Problem> {
    ALL.into_iter().map(|(problem, ..)| problem).filter(move |&it| bits >> it as u8 & 1 != 0)
}

impl Problems {
    pub fn note(&self, problem: Problem) {
        self.noted.fetch_or(1 << problem as u8, Relaxed);
    }

    pub fn gaps(&self) -> Gaps {
        let mut gaps = Gaps::default();
        among(self.noted.load(Relaxed)).for_each(|problem| gaps.note(problem.warning()));
        gaps
    }

    pub fn take_unreported(&self) -> impl Iterator<Item = Problem> {
        let noted = self.noted.load(Relaxed);
        among(noted & !self.reported.fetch_or(noted, Relaxed))
    }
}
