//! The terminal view, and its plain frames for a pipe.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::terminal;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use ratatui::{DefaultTerminal, Frame};
use yrs_model::{Error, Profile, Result, Text, format};
use yrs_system::clock::Instant;
use yrs_views::table::live::{Emphasis, Order, Screen, ThreadKey};
use yrs_views::units::plural;

use super::watch::Watch;
use crate::listener::wire::Fetch;

const FIRST_AFTER: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Looking for alerts takes at most 1/N of the time.
const TIME_DIVISOR: u32 = 20;
/// A window is dropped once the later ones add up to this.
const RECENT_SPAN: Duration = Duration::from_millis(4500);
const KEYS: &str = "q quit  s sort  p pause  up/down choose a thread  Esc all threads  w save";

pub struct Top {
    watch: Watch,
    due: Instant,
    deadline: Option<Instant>,
    view: View,
}

#[derive(Default)]
struct View {
    /// The latest windows and their lengths, oldest first.
    recent: VecDeque<(Profile, Duration)>,
    /// What is on show, which is older than `recent` during a pause.
    shown: (Arc<Profile>, Duration),
    screen: Screen,
    alerts: Vec<String>,
    alerts_due: Option<Instant>,
    order: Order,
    chosen: Option<ThreadKey>,
    is_paused: bool,
    /// What the last key did.
    notice: Option<String>,
}

impl View {
    fn add(&mut self, window: (Profile, Duration)) {
        if !window.1.is_zero() {
            self.recent.push_back(window);
        }
        while self.recent.iter().skip(1).map(|it| it.1).sum::<Duration>() >= RECENT_SPAN {
            self.recent.pop_front();
        }
    }

    fn show_recent(&mut self) -> Result<()> {
        let sum = Profile::merge(self.recent.iter().map(|it| it.0.clone()))?;
        self.shown = (sum.into(), self.recent.iter().map(|it| it.1).sum());
        Ok(())
    }

    fn rebuild(&mut self) -> Result<()> {
        self.screen = Screen::new(&self.shown.0, self.shown.1, self.order, self.chosen)?;
        self.chosen.take_if(|chosen| !self.screen.threads().contains(chosen));
        Ok(())
    }

    /// Moves the choice of thread. Past either end, no thread is chosen.
    fn choose(&mut self, step: isize) {
        let threads = self.screen.threads();
        let at = threads.iter().position(|&it| Some(it) == self.chosen).unwrap_or(threads.len());
        let next = (at as isize + step).rem_euclid(threads.len() as isize + 1);
        self.chosen = threads.get(next as usize).copied();
    }
}

impl Top {
    pub fn new(watch: Watch, limit: Option<Duration>) -> Self {
        let (due, deadline) = (Instant::now() + FIRST_AFTER, limit.map(|it| Instant::now() + it));
        Self { watch, due, deadline, view: View::default() }
    }

    fn is_time_up(&self) -> bool {
        self.deadline.is_some_and(|it| Instant::now() >= it)
    }

    /// Returns whether there is something new to show.
    fn refresh_if_due(&mut self) -> Result<bool> {
        if Instant::now() < self.due && !self.is_time_up() && !self.watch.has_exit_window() {
            return Ok(false);
        }
        self.view.add(self.watch.fetch(Fetch::All)?);
        self.due = Instant::now() + INTERVAL;
        if !self.view.is_paused {
            self.view.show_recent()?;
            self.look_for_alerts();
            self.view.rebuild()?;
        }
        Ok(true)
    }

    fn look_for_alerts(&mut self) {
        let now = Instant::now();
        if self.view.alerts_due.is_none_or(|due| now >= due) {
            self.view.alerts = self.watch.alerts(false);
            self.view.alerts_due = Some(now + now.elapsed() * TIME_DIVISOR);
        }
    }

    fn headline(&self) -> String {
        let count = self.watch.processes();
        let processes =
            if count > 1 { format!(" ({})", plural(count, "process")) } else { "".into() };
        let (pid, seconds) = (self.watch.pid(), self.view.shown.1.as_secs_f64());
        let paused = if self.view.is_paused { "PAUSED  " } else { "" };
        let command = self.watch.command.to_string();
        // The folders of the interpreter and its script would fill the line.
        let words = command.split(' ').enumerate().map(|(at, word)| match word.rsplit_once('/') {
            Some((_, name)) if at < 2 => name,
            _ => word,
        });
        let command = words.collect::<Vec<_>>().join(" ");
        format!("{paused}last {seconds:.1} s of process {pid}{processes}: {command}")
    }

    fn plain_frame(&self, width: Option<usize>) -> String {
        let lines = self.view.screen.lines(&self.view.alerts, width, None);
        let lines = lines.into_iter().map(|(text, _)| text + "\n");
        let silence = self.watch.silence.iter().map(|it| format!("note: {it}\n"));
        [self.headline() + "\n"].into_iter().chain(lines).chain(silence).collect()
    }

    /// The closing message, if recording has ended by itself.
    fn ending(&self) -> Option<String> {
        (self.watch.processes() == 0).then(|| match self.watch.is_alive() {
            true => format!("process {} is no longer being recorded", self.watch.pid()),
            false => format!("process {} has ended", self.watch.pid()),
        })
    }

    pub fn print(mut self, is_interrupted: impl Fn() -> bool) -> Result<Option<String>> {
        while !is_interrupted() {
            let is_last = self.is_time_up();
            if self.refresh_if_due()? {
                let mut out = io::stdout().lock();
                writeln!(out, "{}", self.plain_frame(None)).and_then(|()| out.flush())?;
            }
            if is_last || self.watch.processes() == 0 {
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(self.ending())
    }

    /// If the process ends, its last seconds stay on the screen.
    pub fn show(mut self, is_interrupted: impl Fn() -> bool) -> Result<Option<String>> {
        let terminal = ratatui::try_init().map_err(Error::from);
        let outcome = terminal.and_then(|it| self.drive(it, &is_interrupted));
        let _ = ratatui::try_restore();
        outcome?;
        if self.watch.processes() == 0 {
            let width = terminal::size().ok().map(|it| it.0.into()).filter(|&it| it > 0);
            write!(io::stdout(), "{}", self.plain_frame(width))?;
        }
        Ok(self.ending())
    }

    fn drive(&mut self, mut terminal: DefaultTerminal, must_end: &dyn Fn() -> bool) -> Result<()> {
        let mut has_changed = true;
        while !(must_end() || self.is_time_up()) && self.watch.processes() > 0 {
            if has_changed {
                terminal.draw(|frame| self.draw(frame))?;
            }
            has_changed = event::poll(POLL_INTERVAL)?;
            if let Some(Event::Key(key)) = has_changed.then(event::read).transpose()?
                && key.kind == KeyEventKind::Press
                && !self.handle_key(key)?
            {
                break;
            }
            has_changed |= self.refresh_if_due()?;
        }
        Ok(())
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let parts = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [head, body, foot] = frame.area().layout(&Layout::vertical(parts));
        let line = |(text, emphasis)| match emphasis {
            Emphasis::Plain => Line::from(text),
            Emphasis::Heading => Line::from(text).bold(),
            Emphasis::Chosen => Line::from(text).reversed(),
        };
        let (width, height) = (body.width.into(), body.height.into());
        let lines = self.view.screen.lines(&self.view.alerts, Some(width), Some(height));
        let status = self.view.notice.as_deref().or(self.watch.silence.as_deref()).unwrap_or(KEYS);
        frame.render_widget(Paragraph::new(self.headline()).style(Style::new().reversed()), head);
        frame.render_widget(Paragraph::new(lines.into_iter().map(line).collect::<Vec<_>>()), body);
        frame.render_widget(Paragraph::new(status).style(Style::new().reversed()), foot);
    }

    /// Returns whether to go on.
    fn handle_key(&mut self, key: KeyEvent) -> Result<bool> {
        self.view.notice = None;
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if has_control => return Ok(false),
            KeyCode::Char('q') => return Ok(false),
            KeyCode::Char('s') => self.view.order = self.view.order.next(),
            KeyCode::Char('p' | ' ') => self.view.is_paused = !self.view.is_paused,
            KeyCode::Down | KeyCode::Char('j') => self.view.choose(1),
            KeyCode::Up | KeyCode::Char('k') => self.view.choose(-1),
            KeyCode::Esc => self.view.chosen = None,
            KeyCode::Char('w') => self.view.notice = Some(self.save()),
            _ => return Ok(true),
        }
        self.view.rebuild().map(|()| true)
    }

    /// Returns the notice to show.
    fn save(&self) -> String {
        let (pid, seconds) = (self.watch.pid(), self.view.shown.1.as_secs_f64());
        let mut paths = (1..).map(|number| PathBuf::from(format!("yrs-{pid}-{number}.prof")));
        let path = paths.find(|it| it.symlink_metadata().is_err()).unwrap_or_default();
        match format::save(&self.view.shown.0, &path) {
            Ok(()) => format!("saved these {seconds:.1} s as {}", Text::from(&*path)),
            Err(error) => format!("could not save: {error}"),
        }
    }
}
