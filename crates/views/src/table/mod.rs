//! Profiles as text. Tables fit the terminal by shortening paths and dropping lesser columns;
//! a number or a name is never cut.

mod breakdown;
pub mod diff;
pub mod exhibit;
pub mod findings;
pub mod for_page;
mod groups;
pub mod live;
pub mod markup;
mod operations;
pub mod report;
mod stalls;
pub mod stats;
mod tags;
mod tree;
mod waits;

use std::fmt::Display;

use comfy_table::{CellAlignment, Table, presets};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};
use yrs_model::{Clock, Function, Kinds, Measure, Profile, Totals, Weight};

use crate::units::{count, duration, plural};

const GAP: usize = 2;
/// Paths are shortened to about this width before any column is dropped.
const COMFORTABLE_PATH: usize = 16;
const ABSENT: &str = "-";
const TIMES: [(Measure, &str); 3] =
    [(Measure::WallTotal, "wall"), (Measure::CpuTotal, "cpu"), (Measure::WaitTotal, "wait")];

/// Where the text is going. The default is a pipe: plain, and of any width.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub width: Option<usize>,
    pub bold: bool,
}

impl Style {
    pub fn heading(self, text: &str) -> String {
        if self.bold { format!("\x1b[1m{text}\x1b[0m") } else { text.to_owned() }
    }
}

#[derive(Clone)]
struct Column {
    title: String,
    is_numeric: bool,
    /// Columns with a higher rank are dropped first; those with zero never are.
    drop_rank: u8,
    least_width: usize,
}

#[derive(Clone)]
pub struct Cell {
    /// Shown before `text`, and shortened from the left if the column is too narrow.
    path: String,
    text: String,
}

impl Cell {
    fn path(path: String) -> Self {
        Self { path, text: String::new() }
    }

    pub fn whole(&self) -> String {
        format!("{}{}", self.path, self.text)
    }

    fn width(&self, path_limit: usize) -> usize {
        self.path.width().min(path_limit) + self.text.width()
    }

    fn fitted(&self, width: usize) -> String {
        let mut room = width.saturating_sub(self.text.width());
        if self.path.width() <= room {
            return self.whole();
        }
        room = room.saturating_sub(2);
        let mut start = self.path.len();
        for (at, c) in self.path.char_indices().rev() {
            let Some(left) = room.checked_sub(c.width().unwrap_or(0)) else { break };
            (start, room) = (at, left);
        }
        format!("..{}{}", &self.path[start..], self.text)
    }
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { path: String::new(), text: text.into() }
    }
}

pub struct Grid {
    columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

/// Builds a [`Grid`] one column at a time. Each of `items` gives one row.
struct GridBuilder<'a, T> {
    items: &'a [T],
    grid: Grid,
}

impl<'a, T> GridBuilder<'a, T> {
    fn new(items: &'a [T]) -> Self {
        Self { items, grid: Grid { columns: Vec::new(), rows: vec![Vec::new(); items.len()] } }
    }

    fn add<C: Into<Cell>>(&mut self, column: Column, cell: impl Fn(&'a T) -> C) {
        self.grid.columns.push(column);
        for (row, item) in self.grid.rows.iter_mut().zip(self.items) {
            row.push(cell(item).into());
        }
    }

    /// Adds a left-aligned column. See [`Column::drop_rank`].
    fn text<C: Into<Cell>>(&mut self, title: &str, drop_rank: u8, cell: impl Fn(&'a T) -> C) {
        let column = Column { title: title.into(), is_numeric: false, drop_rank, least_width: 0 };
        self.add(column, cell);
    }

    /// Adds a right-aligned column.
    fn number(&mut self, title: &str, drop_rank: u8, cell: impl Fn(&'a T) -> String) {
        self.add(Column { title: title.into(), is_numeric: true, drop_rank, least_width: 0 }, cell);
    }
}

impl Grid {
    /// Each column's title, and whether the column holds numbers.
    pub fn headings(&self) -> impl Iterator<Item = (&str, bool)> {
        self.columns.iter().map(|it| (&*it.title, it.is_numeric))
    }

    /// For each column, how soon it is dropped from a table that is too wide. Those with zero come last.
    pub fn drop_ranks(&self) -> impl Iterator<Item = u8> {
        self.columns.iter().map(|it| it.drop_rank)
    }

    fn column_width(&self, column: usize, path_limit: usize) -> usize {
        let cells = self.rows.iter().map(|row| row[column].width(path_limit));
        cells.fold(self.columns[column].title.width(), usize::max)
    }

    /// Each column that is shown, with its width.
    fn layout(&self, available: Option<usize>) -> Vec<(usize, usize)> {
        let widths = |path_limit| -> Vec<usize> {
            (0..self.columns.len()).map(|column| self.column_width(column, path_limit)).collect()
        };
        let mut full = widths(usize::MAX);
        for (width, column) in full.iter_mut().zip(&self.columns) {
            *width = column.least_width.max(*width);
        }
        let Some(available) = available else { return full.into_iter().enumerate().collect() };
        let (comfortable, least) = (widths(COMFORTABLE_PATH), widths(2));
        let mut shown: Vec<usize> = (0..self.columns.len()).collect();
        let needed = |shown: &[usize], widths: &[usize]| {
            shown.iter().map(|&column| widths[column] + GAP).sum::<usize>().saturating_sub(GAP)
        };
        while needed(&shown, &comfortable) > available {
            let rank = |at: &usize| self.columns[shown[*at]].drop_rank;
            let Some(at) = (0..shown.len()).filter(|at| rank(at) > 0).max_by_key(rank) else {
                break;
            };
            shown.remove(at);
        }
        let mut spare = available.saturating_sub(needed(&shown, &least));
        let widen = |column: usize| {
            let extra = spare.min(full[column] - least[column]);
            spare -= extra;
            (column, least[column] + extra)
        };
        shown.into_iter().map(widen).collect()
    }

    pub fn render(&self, style: Style) -> String {
        let layout = self.layout(style.width);
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(layout.iter().map(|&(column, width)| match &self.columns[column] {
            Column { title, is_numeric: true, .. } => format!("{title:>0$}", width.min(1000)),
            Column { title, .. } => format!("{title:0$}", width.min(1000)),
        }));
        for row in &self.rows {
            table.add_row(layout.iter().map(|&(column, width)| row[column].fitted(width)));
        }
        for (column, &(ours, _)) in table.column_iter_mut().zip(&layout) {
            column.set_padding((0, GAP as u16));
            if self.columns[ours].is_numeric {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let line = |(number, line): (usize, String)| match number {
            0 => style.heading(line.trim_end()) + "\n",
            _ => line.trim_end().to_owned() + "\n",
        };
        table.lines().enumerate().map(line).collect()
    }
}

pub(crate) fn overhead_note(profile: &Profile) -> Option<String> {
    let time = duration(profile.overhead_taken_off()?);
    Some(format!("the profiler's own cost, about {time}, is taken off; --raw leaves it in"))
}

fn value(totals: &Totals, measure: Measure, clock: Clock) -> String {
    let format = if measure.is_count() { count } else { duration };
    totals.get(measure, clock).map_or(ABSENT.into(), |it| format(it) + or_more(totals, measure))
}

/// The `+` that follows a value which light mode or a budget has left as a lower bound.
fn or_more(totals: &Totals, measure: Measure) -> &'static str {
    if totals.partial.includes(measure) && measure != Measure::Average { "+" } else { "" }
}

/// The measures that get a column only when they are not zero, and that some of `rows` have.
fn occasional<'a>(
    kind: Kinds,
    rows: impl Iterator<Item = &'a Totals> + Clone,
) -> impl Iterator<Item = (Measure, &'static str)> {
    Measure::occasional(kind).filter(move |&(measure, _)| rows.clone().any(|row| row[measure] > 0))
}

/// A cause's share of a row's time. The discriminant is the drop rank of the cause's column.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Share {
    Large = 1,
    Notable = 2,
    Slight = 4,
}

/// The causes of waiting, and garbage collection, that any row has: each as its measure, heading and largest
/// share of a row's time. `form` is [`Measure::own`] or [`Measure::inclusive`].
fn causes<'a>(
    form: fn(Measure) -> Measure,
    rows: impl Iterator<Item = &'a Totals> + Clone,
) -> impl Iterator<Item = (Measure, &'static str, Share)> {
    Weight::parts().filter_map(move |part| {
        let get = |row: &Totals, own| row.get(form(own), Clock::Wall).unwrap_or(0);
        let exceeds = |percent| {
            let least = |row| get(row, Measure::WallOwn) * percent;
            rows.clone().any(|row| get(row, part.measure()) * 100 > least(row))
        };
        let shares = [(10, Share::Large), (2, Share::Notable), (0, Share::Slight)];
        let (_, share) = shares.into_iter().find(|&(percent, _)| exceeds(percent))?;
        Some((form(part.measure()), part.name(), share))
    })
}

pub(crate) fn notes(notes: impl IntoIterator<Item = impl Display>) -> String {
    notes.into_iter().map(|note| format!("note: {note}\n")).collect()
}

fn location(function: &Function) -> Cell {
    Cell::path(function.location())
}

fn at_most<T>(items: &[T], limit: usize) -> &[T] {
    &items[..limit.min(items.len())]
}

/// The line under a table that counts the rows left out, or nothing if all are shown.
fn remainder(shown: usize, all: usize, noun: &str) -> String {
    match all.saturating_sub(shown) {
        0 => String::new(),
        more => format!("... and {}\n", plural(more, &format!("more {noun}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_loses_paths_and_optional_columns_but_no_name() {
        let name = Cell { path: "/a/long/path/to/app.py".into(), text: ":1 日本".into() };
        let mut table = GridBuilder::new(&[()]);
        table.text("name", 0, |_| name.clone());
        table.number("n", 0, |_| "12".into());
        table.number("extra", 1, |_| "3".into());
        let at = |width| table.grid.render(Style { width, bold: false });
        assert_eq!(at(None).lines().last(), Some("/a/long/path/to/app.py:1 日本  12      3"));
        assert_eq!(at(Some(19)).lines().last(), Some("..app.py:1 日本  12"));
        assert_eq!(at(Some(3)).lines().last(), Some("..:1 日本  12"));
    }
}
