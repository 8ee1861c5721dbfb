//! Recording for a while. The work is fetched as it goes, so little is lost if a process is killed.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use ratatui::crossterm::terminal::{self, Clear, ClearType};
use yrs_model::{Measure, Merger, Profile, Result};
use yrs_system::clock::Instant;
use yrs_views::units::{count, plural};

use super::watch::Watch;
use crate::listener::wire::Fetch;

const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// Well within the silence after which a process stops recording for a client.
const MAX_INTERVAL: Duration = Duration::from_secs(4);
/// Fetching takes at most 1/N of the time, within the intervals above.
const TIME_DIVISOR: u32 = 20;
/// That a task has had no step in a shorter recording says nothing.
const LEAST_FOR_IDLE_TASKS: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Leaves room for the echo of Ctrl-C, which must not begin a new line.
fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        let width = terminal::size().ok().filter(|it| it.0 > 0).map_or(80, |it| it.0.into());
        let room = usize::saturating_sub(width, 3);
        let line = format!("\r{text:.room$}{}", Clear(ClearType::UntilNewLine));
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

pub struct Recorded {
    pub profile: Profile,
    pub length: Duration,
    /// What was stuck at the end.
    pub alerts: Vec<String>,
}

/// Records until the time is up, every process has ended, or `is_interrupted`.
pub fn record(
    mut watch: Watch,
    limit: Option<Duration>,
    is_interrupted: impl Fn() -> bool,
) -> Result<Recorded> {
    let began = Instant::now();
    let (mut sum, mut calls, mut due) = (Merger::default(), 0, began + MIN_INTERVAL);
    loop {
        let left = limit.map_or(Duration::MAX, |it| it.saturating_sub(began.elapsed()));
        let (is_last, now) = (left.is_zero() || is_interrupted(), Instant::now());
        if is_last || now >= due || watch.has_exit_window() {
            let (window, _) = watch.fetch(if is_last { Fetch::Last } else { Fetch::Routed })?;
            calls +=
                window.function_rows().iter().map(|row| row.totals[Measure::Calls]).sum::<u128>();
            sum.add(window)?;
            due = Instant::now() + (now.elapsed() * TIME_DIVISOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }
        if is_last || watch.processes() == 0 {
            show_progress("");
            let mut profile = sum.finish();
            profile.gaps.add(watch.gaps());
            let alerts = watch.alerts(now - began >= LEAST_FOR_IDLE_TASKS);
            return Ok(Recorded { profile, length: now - began, alerts });
        }
        let of = limit.map(|it| format!(" of {:.1}", it.as_secs_f64())).unwrap_or_default();
        let processes = plural(watch.processes(), "process");
        let time = format!("{:.1}{of} s", began.elapsed().as_secs_f64());
        let progress = format!("recording {processes}: {time}, {} calls", count(calls));
        show_progress(&format!("{progress}; Ctrl-C ends it"));
        std::thread::sleep(POLL_INTERVAL.min(left));
    }
}
