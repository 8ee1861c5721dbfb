//! Function rows and caller-callee edges.

use rustc_hash::FxHashMap;

use crate::{
    Function, FunctionId, Histogram, Level, Measure, NONE, Partial, PartitionKey, Profile, Record,
    Totals,
};

/// The session, context and tag that all of a row's partitions share. Each field is the index of a partition
/// that has the shared value, or `None` if the partitions differ.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    session: Option<u32>,
    context: Option<u32>,
    tag: Option<u32>,
}

impl Span {
    pub fn of(partition: usize) -> Self {
        let partition = Some(partition as u32);
        Self { session: partition, context: partition, tag: partition }
    }

    pub fn widen(&mut self, profile: &Profile, key: &PartitionKey) {
        let known = |index: &u32| &profile.partitions[*index as usize].0;
        self.session = self.session.filter(|index| known(index).session == key.session);
        self.context = self.context.filter(|index| known(index).context == key.context);
        self.tag = self.tag.filter(|index| known(index).tag == key.tag);
    }

    pub fn session(self, profile: &Profile) -> Option<&crate::Session> {
        Some(profile.session(profile.partitions[self.session? as usize].0.session))
    }

    pub fn context(self, profile: &Profile) -> Option<&crate::Context> {
        Some(profile.context(profile.partitions[self.context? as usize].0.context?))
    }

    pub fn tag(self, profile: &Profile) -> Option<&crate::Tag> {
        profile.partitions[self.tag? as usize].0.tag.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub function: FunctionId,
    /// The calling function on an edge's row, otherwise [`NONE`].
    pub caller: FunctionId,
    pub totals: Totals,
    pub span: Span,
}

/// A caller or [`NONE`], and a function.
type RowKey = (FunctionId, FunctionId);

impl Profile {
    /// Maps each function id to one id shared by all per-instance parts of the same method.
    pub fn whole_functions(&self) -> Vec<FunctionId> {
        let mut ids: Vec<FunctionId> = (0..self.functions.len() as FunctionId).collect();
        if self.functions.iter().any(|function| function.instance.is_some()) {
            let mut first: FxHashMap<Function, FunctionId> = FxHashMap::default();
            for id in &mut ids {
                *id = *first.entry(self.function(*id).without_instance()).or_insert(*id);
            }
        }
        ids
    }

    /// One row for each function, largest total time first. Read a row's function through
    /// [`Function::without_instance`].
    pub fn function_rows(&self) -> Vec<Row> {
        let whole = self.whole_functions();
        let rows = self
            .rows(|_, record| ((NONE, whole[record.function as usize]), record.nesting.function));
        self.with_percentiles(rows, |id| whole[id as usize])
    }

    /// One row for each method and instance.
    pub fn instance_rows(&self) -> Vec<Row> {
        let rows = self.rows(|_, record| match self.function(record.function).instance {
            Some(_) => ((NONE, record.function), record.nesting.instance),
            None => ((NONE, NONE), Level::Uncounted),
        });
        self.with_percentiles(rows, |id| id)
    }

    fn with_percentiles(&self, mut rows: Vec<Row>, row_of: impl Fn(FunctionId) -> u32) -> Vec<Row> {
        let mut sums: FxHashMap<FunctionId, Histogram> = FxHashMap::default();
        for (&function, durations) in self.partitions.iter().flat_map(|(_, it)| &it.durations) {
            sums.entry(row_of(function)).or_default().add(durations);
        }
        for Row { function, totals, .. } in &mut rows {
            let is_whole = totals.partial == Partial::Nothing;
            let Some(sum) = sums.get(function).filter(|_| is_whole) else { continue };
            let short = totals[Measure::Calls].saturating_sub(totals[Measure::Ranked]);
            totals.percentiles = sum.percentiles(short, totals[Measure::MaxCall]);
        }
        rows
    }

    /// One row for each caller and callee.
    pub fn edge_rows(&self) -> Vec<Row> {
        let whole = self.whole_functions();
        self.rows(|caller, record| match whole.get(caller as usize) {
            Some(&caller) => ((caller, whole[record.function as usize]), record.nesting.edge),
            None => ((NONE, NONE), Level::Uncounted),
        })
    }

    /// `place` is given a caller and a record, and says which row the record goes to and at what level.
    fn rows(&self, place: impl Fn(FunctionId, &Record) -> (RowKey, Level)) -> Vec<Row> {
        let mut rows = Vec::with_capacity(self.functions.len());
        let mut places = FxHashMap::default();
        let (partial, is_less_overhead) = (self.partial_by_id(), self.is_less_overhead);
        for (index, (key, partition)) in self.partitions.iter().enumerate() {
            let session = self.session(key.session);
            let (absent, absent_on_edges) = (session.absent(), session.absent_on_edges());
            for (caller, record) in partition.calls() {
                let ((caller, function), level) = place(caller, record);
                if level == Level::Uncounted {
                    continue;
                }
                let at = *places.entry((caller, function)).or_insert_with(|| {
                    let partial = partial(function).max(partial(caller));
                    let totals = Totals { partial, is_less_overhead, ..Totals::default() };
                    rows.push(Row { function, caller, totals, span: Span::of(index) });
                    rows.len() - 1
                });
                let row = &mut rows[at];
                row.totals.add_sparse(&record.values, level);
                row.totals.absent.add(if caller == NONE { absent } else { absent_on_edges });
                row.span.widen(self, key);
            }
        }
        self.sort_rows(&mut rows, Measure::Total);
        rows
    }

    /// Largest first; rows that lack the measure go last.
    pub fn sort_rows(&self, rows: &mut [Row], measure: Measure) {
        rows.sort_by_cached_key(|row| std::cmp::Reverse(row.totals.get(measure, self.clock)));
    }
}
