//! A dump as text. Deadlocks come first, and identical threads or tasks are shown once.

use std::cmp::Reverse;
use std::fmt::Write;

use indexmap::IndexMap;
use unicode_width::UnicodeWidthStr;
use yrs_model::{Function, Text};

use super::locks::Holder;
use super::model::{Dump, Thread};
use super::sources::{AwaitTarget, DumpLabels, Frame, Lock, Span, Suspended, ThreadActivity};
use crate::table::{Style, notes};
use crate::units::{duration, plural};

/// How many of a run of identical frames are shown, as in a recursion.
const MOST_REPEATS: usize = 3;
const MOST_NAMES: usize = 4;

fn span(span: Span) -> String {
    let time = duration(span.nanoseconds().into());
    match span {
        Span::Exactly(_) => time,
        Span::AtLeast(_) => format!("over {time}"),
        Span::AtMost(_) => format!("up to {time}"),
    }
}

fn place(frame: &Frame) -> String {
    let file = frame.function().short_file();
    frame.line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"))
}

/// The innermost frame of user code, or else the innermost frame.
pub(super) fn most_relevant<'a>(frames: impl Iterator<Item = &'a Frame>) -> Option<&'a Frame> {
    frames.max_by_key(|it| !it.function().is_library())
}

pub(super) fn at(frame: &Frame) -> String {
    format!("{} ({})", frame.function().name(), place(frame))
}

fn labels(DumpLabels { tag, request, operation }: &DumpLabels) -> String {
    let tag = tag.iter().map(|it| format!(", tag {it}"));
    let operation = operation.iter().map(|(kind, text)| {
        format!(
            ", in {kind} {}",
            Function::operation(&kind.to_unicode(), &text.to_unicode(), "").title()
        )
    });
    tag.chain(request.iter().map(|it| format!(", request {it}"))).chain(operation).collect()
}

pub(super) fn names<'a>(threads: impl Iterator<Item = &'a Thread>) -> String {
    let names: Vec<_> = threads.map(|it| it.name.to_string()).collect();
    match names.len().saturating_sub(MOST_NAMES) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MOST_NAMES].join(", ")),
    }
}

fn stack<'a>(frames: impl Iterator<Item = (&'a Frame, Option<Span>)>, indent: &str) -> String {
    let frames: Vec<_> = frames.collect();
    let mut rows = Vec::new();
    for run in frames.chunk_by(|a, b| a.0 == b.0) {
        let row = |(frame, open): &(&Frame, Option<Span>)| {
            [open.map_or("-".into(), span), frame.function().title(), place(frame)]
        };
        rows.extend(run.iter().take(MOST_REPEATS).map(row));
        if let more @ 1.. = run.len().saturating_sub(MOST_REPEATS) {
            rows.push([String::new(), format!("... {more} more"), String::new()]);
        }
    }
    let has_times = frames.iter().any(|it| it.1.is_some());
    let [times, titles] =
        [0, 1].map(|column| rows.iter().map(|it| it[column].width()).max().unwrap_or(0));
    let line = |[time, title, place]: &[String; 3]| {
        let time = if has_times { format!("{time:>times$}  ") } else { String::new() };
        let gap = " ".repeat(titles - title.width());
        format!("{indent}{time}{title}{gap}  {place}").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

impl Dump {
    fn name(&self, at: usize) -> &Text {
        &self.threads[at].name
    }

    /// Names the lock, adding its address if another awaited lock has the same name.
    fn lock_title(&self, lock: &Lock) -> String {
        let title = lock.name.as_ref().map_or("a lock".into(), |it| format!("the lock {it}"));
        let is_namesake = |thread: &Thread| {
            matches!(&thread.doing, ThreadActivity::Lock { awaited: AwaitTarget::Lock(other), .. }
                if other.name == lock.name && other.address != lock.address)
        };
        match self.threads.iter().any(is_namesake) {
            true => format!("{title} at {:#x}", lock.address),
            false => title,
        }
    }

    /// Describes what the thread waits for, and what is known of the holder.
    fn awaited(&self, thread: &Thread, awaited: &AwaitTarget) -> String {
        let lock = match (awaited, &thread.holder) {
            (AwaitTarget::Lock(lock), _) => self.lock_title(lock),
            (AwaitTarget::Thread(_), Holder::Known(at, _)) => {
                return format!("{} to end", self.name(*at));
            }
            (AwaitTarget::Thread(_), _) => return "a thread to end".into(),
            (AwaitTarget::Signal, _) => return "another thread to wake it".into(),
            (AwaitTarget::Unknown, _) => return "a lock or a queue".into(),
        };
        match &thread.holder {
            Holder::Known(holder, Some(statement)) => {
                format!("{lock}, which {} took in {}", self.name(*holder), at(statement))
            }
            Holder::Known(holder, None) => format!("{lock}, which {} holds", self.name(*holder)),
            Holder::Perhaps(holders) => {
                let holders = names(holders.iter().map(|&it| &self.threads[it]));
                format!("{lock}, which was taken by {holders} but may have changed hands")
            }
            Holder::Ended => format!("{lock}, which is held by a thread that has ended"),
            Holder::Unknown => {
                format!("{lock}, whose holder is unknown, as after acquire() or in a generator")
            }
        }
    }

    fn doing(&self, thread: &Thread) -> String {
        match (&thread.doing, &thread.holder) {
            (ThreadActivity::Running, _) => "running".into(),
            (ThreadActivity::Gil(_), Holder::Known(at, _)) => {
                format!("waiting for the GIL, which {} holds", self.name(*at))
            }
            (ThreadActivity::Gil(_), _) => "waiting for the GIL".into(),
            (ThreadActivity::Lock { awaited, has_timeout }, _) => {
                let limit = if *has_timeout { " with a timeout" } else { "" };
                format!("waiting{limit} for {}", self.awaited(thread, awaited))
            }
            (ThreadActivity::Sleep, _) => "sleeping".into(),
            (ThreadActivity::Io(Some(call)), _) => format!("blocked in {call}"),
            (ThreadActivity::Io(None) | ThreadActivity::Blocked, _) => "blocked".into(),
        }
    }

    fn deadlock(&self, cycle: &[usize], style: Style) -> String {
        let mut text =
            style.heading(&format!("Deadlock of {}", plural(cycle.len(), "thread"))) + "\n";
        for thread in cycle.iter().map(|&at| &self.threads[at]) {
            let frame = most_relevant(thread.stack.iter().map(|it| &it.0));
            let frame = frame.map(|it| format!(" in {}", at(it))).unwrap_or_default();
            _ = writeln!(text, "  {}{frame} is {}", thread.name, self.doing(thread));
        }
        text
    }

    /// One section for each set of identical threads, with the times of the longest in that state.
    fn threads(&self, style: Style) -> impl Iterator<Item = String> {
        let mut alike: IndexMap<_, Vec<&Thread>> = IndexMap::new();
        for thread in &self.threads {
            let frames: Vec<_> = thread.stack.iter().map(|it| &it.0).collect();
            alike.entry((self.doing(thread), &thread.labels, frames)).or_default().push(thread);
        }
        alike.into_iter().map(move |((doing, ..), mut threads)| {
            threads.sort_by_key(|it| Reverse(it.doing_for.map(Span::nanoseconds)));
            let first = threads[0];
            let doing = match first.doing_for {
                Some(time) if first.doing == ThreadActivity::Running => {
                    let time = duration(time.nanoseconds().into());
                    format!("{doing}, with no recorded call or return for {time}")
                }
                Some(time) if threads.len() > 1 => format!("the first for {}, {doing}", span(time)),
                Some(time) => format!("for {}, {doing}", span(time)),
                None => doing,
            };
            let title = style.heading(&names(threads.into_iter()));
            let mut stack = stack(first.stack.iter().map(|(frame, open)| (frame, *open)), "  ");
            if first.is_cut_short {
                stack += "  ... and calls that are too brief to catch\n";
            }
            format!("{title}{}: {doing}\n{stack}", labels(&first.labels))
        })
    }

    fn tasks(&self, style: Style) -> impl Iterator<Item = String> {
        let mut by_starter: IndexMap<_, IndexMap<_, Vec<&Suspended>>> = IndexMap::new();
        for task in &self.suspended {
            let frames: Vec<_> = task.calls.iter().map(|it| &it.0).collect();
            let started = by_starter.entry((&task.thread_name, &task.started_by)).or_default();
            started
                .entry((&task.labels, task.suspended_for.is_some(), frames))
                .or_default()
                .push(task);
        }
        by_starter.into_iter().map(move |((thread, starter), kinds)| {
            let title = |frame: &Frame| {
                let is_folded = frame.function().is_library() && Some(frame) != starter.last();
                if is_folded { frame.function().package_title() } else { frame.function().title() }
            };
            let mut path: Vec<_> = starter.iter().map(title).collect();
            path.dedup();
            let mut text = style.heading(&match &path[..] {
                [] => format!("Suspended on {thread}, started unseen"),
                _ => format!("Suspended on {thread}, started by {}", path.join(" > ")),
            }) + "\n";
            for tasks in kinds.values() {
                let (first, longest) = (tasks[0], if tasks.len() > 1 { "up to " } else { "" });
                let count =
                    plural(tasks.len(), if first.is_greenlet { "greenlet" } else { "task" });
                let time =
                    first.suspended_for.map(|it| format!(": for {longest}{}", duration(it.into())));
                _ = writeln!(
                    text,
                    "  {count}{}{}",
                    labels(&first.labels),
                    time.unwrap_or_default()
                );
                text += &stack(first.calls.iter().map(|(frame, open)| (frame, *open)), "    ");
            }
            text
        })
    }
}

pub fn render(dump: &Dump, style: Style) -> String {
    let mut sections = vec![format!("process {}: {}\n", dump.pid, dump.command)];
    sections.extend(dump.deadlocks.iter().map(|cycle| dump.deadlock(cycle, style)));
    sections.extend(dump.threads(style).chain(dump.tasks(style)));
    if !dump.notes.is_empty() {
        sections.push(notes(&dump.notes));
    }
    sections.extend(dump.workers.iter().map(|it| render(it, style)));
    sections.join("\n")
}
