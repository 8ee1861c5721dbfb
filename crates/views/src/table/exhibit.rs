//! A table with its heading, and with what each row is about.

use yrs_model::{Function, GroupKey, TimeKind};

use super::{Grid, at_most, remainder};

pub struct Exhibit {
    pub id: &'static str,
    pub heading: &'static str,
    pub grid: Grid,
    /// One for each row.
    pub subjects: Vec<Subject>,
    pub footnotes: String,
}

/// What a row is about. Names in cells would not do, since two functions can have one name.
#[derive(Clone, Default)]
pub struct Subject {
    /// The function that spent the time, or that waited.
    pub function: Option<Function>,
    pub holder: Option<Function>,
    pub kind: Option<TimeKind>,
    pub operation: Option<Function>,
    pub group: Option<GroupKey>,
}

impl Exhibit {
    pub(super) fn new<T>(
        (id, heading): (&'static str, &'static str),
        (rows, limit): (&[T], usize),
        grid: impl FnOnce(&[T]) -> Grid,
        subject: impl Fn(&T) -> Subject,
    ) -> Self {
        let (shown, footnotes) = (at_most(rows, limit), remainder(limit, rows.len(), "row"));
        Self {
            id,
            heading,
            grid: grid(shown),
            subjects: shown.iter().map(subject).collect(),
            footnotes,
        }
    }
}
