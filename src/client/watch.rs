//! A process and its descendants, while they are recorded.

use std::collections::BTreeSet;
use std::thread::Builder;
use std::time::Duration;

use yrs_model::{Gaps, Merger, Profile, Result, Text};
use yrs_system::clock::Instant;
use yrs_system::linux::process::Process;
use yrs_views::dump::alerts;
use yrs_views::units::{duration, plural};

use super::channel::{Channel, about};
use super::{dump, injection};
use crate::hook::control::remote::Wishes;
use crate::listener::wire::{Fetch, Phase, Request, Window};

const TIMEOUT: Duration = Duration::from_secs(2);
/// How long switching on may wait for the GIL.
const GIL_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct WatchOptions {
    pub wishes: Wishes,
    pub follows_children: bool,
}

struct Member {
    channel: Channel,
    /// When the last window was fetched, or recording began.
    fetched_at: Instant,
    /// The process's last window has been fetched, or there will be none.
    is_done: bool,
    has_exited: bool,
}

/// Dropping a watch switches recording off.
pub struct Watch {
    options: WatchOptions,
    /// The first member is the process that the user named.
    members: Vec<Member>,
    /// Children that have refused.
    refused: BTreeSet<u32>,
    pub command: Text,
    gaps: Gaps,
    /// How often the processes have forked meanwhile, and how many have joined since the start.
    forks: u64,
    latecomers: u64,
    /// Why the first process failed to answer the last fetch, if it did.
    pub silence: Option<String>,
}

impl Member {
    fn begin(process: Process, options: WatchOptions) -> Result<Self> {
        let mut channel = Channel::to(process)?;
        channel.phase(Request::Begin(options.wishes), TIMEOUT)?;
        Ok(Self { channel, fetched_at: Instant::now(), is_done: false, has_exited: false })
    }

    /// Returns the phase that the session has reached by then.
    fn wait_while(&mut self, phase: Phase, deadline: Instant) -> Result<Phase> {
        let began = Instant::now();
        loop {
            let now = self.channel.phase(Request::Phase, TIMEOUT)?;
            if now != phase || Instant::now() > deadline {
                return Ok(now);
            }
            std::thread::sleep((began.elapsed() / 4).clamp(POLL_INTERVAL, POLL_INTERVAL * 50));
        }
    }

    /// Work that is lost is noted in `gaps`. An error means that a later fetch may succeed.
    fn fetch(&mut self, fetch: Fetch, gaps: &mut Gaps) -> Result<Option<Window>> {
        let (is_last, channel) = (fetch == Fetch::Last, &mut self.channel);
        let (pid, outcome) = (channel.process.pid(), channel.window(fetch, TIMEOUT));
        let unfetched = duration(self.fetched_at.elapsed().as_nanos());
        let mut end = |what: &str| {
            gaps.note(format!("process {pid} {what}"));
            self.is_done = true;
        };
        match outcome {
            Ok(Ok(window)) => {
                if window.has_lapsed {
                    end("stopped recording early, since yrs itself was held up");
                }
                self.fetched_at = Instant::now();
                return Ok(Some(window));
            }
            Ok(Err(Phase::Starting)) if is_last => end(&format!(
                "was not recorded: it {}",
                injection::why_not_started(&channel.process)
            )),
            Ok(Err(Phase::Starting)) => self.fetched_at = Instant::now(),
            Ok(Err(Phase::Failed(reason))) => end(&format!("was not recorded: {reason}")),
            _ if channel.exit_window.is_some() => {
                (self.is_done, self.has_exited) = (true, true);
                return Ok(channel.exit_window.take());
            }
            Err(error) if !is_last && channel.process.is_alive() && channel.has_listener() => {
                if channel.has_lost_a_window {
                    gaps.note(format!("some of the work of process {pid} is missing: {error}"));
                }
                return Err(error);
            }
            _ => {
                end(&format!("went away without notice, so up to its last {unfetched} are missing"))
            }
        }
        Ok(None)
    }
}

impl Watch {
    pub fn begin(process: Process, options: WatchOptions) -> Result<Self> {
        let command = injection::command(&process, false);
        let members = vec![Member::begin(process, options)?];
        let (refused, gaps, silence) = Default::default();
        let mut watch =
            Self { options, members, refused, command, gaps, silence, forks: 0, latecomers: 0 };
        watch.follow_children();
        let (deadline, first) = (Instant::now() + GIL_TIMEOUT, &mut watch.members[0]);
        let reason = match first.wait_while(Phase::Starting, deadline)? {
            Phase::Recording => {
                let deadline = deadline.min(Instant::now() + TIMEOUT / 2);
                for child in &mut watch.members[1..] {
                    let _ = child.wait_while(Phase::Starting, deadline);
                }
                return Ok(watch);
            }
            Phase::Failed(reason) => format!("cannot be recorded: {reason}"),
            Phase::Starting => injection::why_not_started(&first.channel.process),
            _ => "is ending".into(),
        };
        Err(about(&first.channel.process, reason))
    }

    pub fn pid(&self) -> u32 {
        self.members[0].channel.process.pid()
    }

    pub fn is_alive(&self) -> bool {
        self.members[0].channel.process.is_alive() && !self.members[0].has_exited
    }

    /// How many processes are being recorded.
    pub fn processes(&self) -> usize {
        self.members.iter().filter(|it| !it.is_done).count()
    }

    /// The gaps of all the windows so far.
    pub fn gaps(&self) -> Gaps {
        let mut gaps = self.gaps.clone();
        if self.options.follows_children && self.forks > 0 {
            let forked = plural(self.forks as usize, "process");
            let found = self.latecomers.min(self.forks);
            gaps.note(format!(
                "work is missing of {forked} forked meanwhile: a child is recorded only once it is \
                 found, and {found} lived that long; `yrs run --children` misses none"
            ));
        }
        gaps
    }

    fn follow_children(&mut self) {
        if !self.options.follows_children {
            return;
        }
        let mut children = self.members[0].channel.process.descendants();
        self.refused.retain(|&pid| children.iter().any(|it| it.pid() == pid));
        children.retain(|child| {
            !self.refused.contains(&child.pid())
                && self.members.iter().all(|it| it.channel.process.pid() != child.pid())
                && child.listener_thread().is_some()
        });
        for child in children {
            let pid = child.pid();
            match Member::begin(child, self.options) {
                Ok(member) => self.members.push(member),
                Err(error) => {
                    self.gaps.note(format!("a child was not recorded: {error}"));
                    self.refused.insert(pid);
                }
            }
        }
    }

    /// Whether a process is exiting, and is waiting to hand over its last work.
    pub fn has_exit_window(&mut self) -> bool {
        for member in &mut self.members {
            let _ = member.channel.listen(Duration::ZERO);
        }
        self.members.iter().any(|it| !it.is_done && it.channel.exit_window.is_some())
    }

    /// The work of all members since the last fetch, and the length of that window.
    pub fn fetch(&mut self, fetch: Fetch) -> Result<(Profile, Duration)> {
        let (mut sum, mut length) = (Merger::default(), None);
        for (at, member) in self.members.iter_mut().enumerate().filter(|(_, it)| !it.is_done) {
            let outcome = member.fetch(fetch, &mut self.gaps);
            if at == 0 {
                self.silence = outcome.as_ref().err().map(ToString::to_string);
            }
            if let Ok(Some(window)) = outcome {
                length = length.or(Some(window.length));
                self.forks += u64::from(window.forks);
                sum.add(window.profile)?;
            }
        }
        let mut at = 0..;
        self.members
            .retain(|it| at.next() == Some(0) || !it.is_done || it.channel.process.is_alive());
        let before = self.members.len();
        if fetch != Fetch::Last {
            self.follow_children();
        }
        self.latecomers += (self.members.len() - before) as u64;
        Ok((sum.finish(), length.unwrap_or_default()))
    }

    /// What is stuck just now. Taking a dump is mostly waiting, so all are taken in parallel.
    pub fn alerts(&mut self, with_tasks: bool) -> Vec<String> {
        let lines = self.members.iter_mut().filter(|it| !it.is_done).map(|it| &mut it.channel);
        let dumps: Vec<_> = std::thread::scope(|scope| {
            let start = |channel| {
                Builder::new()
                    .spawn_scoped(scope, move || dump::from_inside(channel, with_tasks))
                    .ok()
            };
            let threads: Vec<_> = lines.filter_map(start).collect();
            threads.into_iter().filter_map(|it| it.join().ok()?.ok()).collect()
        });
        alerts::list(&dumps)
    }
}

impl Drop for Watch {
    /// A process that misses this request notices by itself that the client has gone.
    fn drop(&mut self) {
        self.members
            .retain_mut(|it| !it.has_exited && it.channel.phase(Request::End, TIMEOUT / 2).is_ok());
        let deadline = Instant::now() + TIMEOUT / 2;
        for member in &mut self.members {
            let _ = member.wait_while(Phase::Ending, deadline);
        }
    }
}
