//! Rows for source lines.

use std::collections::btree_map::Entry;

use crate::{FunctionId, FxIndexMap, Level, Profile, Span, Text, Totals};

#[derive(Clone, Debug)]
pub struct LineRow {
    pub function: FunctionId,
    pub number: u32,
    /// The call count is the line's hits.
    pub totals: Totals,
    pub span: Span,
}

/// Records a line's text. A line seen with two different texts becomes empty, which means unknown.
pub fn add_line<K: Ord>(place: Entry<'_, K, Text>, text: Text) {
    let known = place.or_insert_with(|| text.clone());
    if *known != text {
        *known = Text::default();
    }
}

impl Profile {
    /// In order of file, function and line.
    pub fn line_rows(&self) -> Vec<LineRow> {
        let mut rows: FxIndexMap<(FunctionId, u32), LineRow> = FxIndexMap::default();
        for (index, (key, partition)) in self.partitions.iter().enumerate() {
            for line in &partition.lines {
                let (function, number) = (line.function, line.number);
                let row = rows.entry((function, number)).or_insert_with(|| LineRow {
                    function,
                    number,
                    totals: Totals::default(),
                    span: Span::of(index),
                });
                row.totals.add_record(&line.values, Level::Outermost);
                row.totals.absent.add(self.session(key.session).absent());
                row.span.widen(self, key);
            }
        }
        let mut rows: Vec<LineRow> = rows.into_values().collect();
        rows.sort_by_key(|row| (self.function(row.function).identity(), row.number));
        rows
    }

    pub fn source(&self, function: FunctionId, number: u32) -> Option<&Text> {
        let file = self.function(function).file.clone();
        self.sources.get(&(file, number)).filter(|it| !it.is_empty())
    }
}
