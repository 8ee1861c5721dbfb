//! Compares two profiles.

use std::str::FromStr;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use yrs_model::{
    Clock, CodeFilter, Error, Function, FunctionId, FunctionKind, GroupKey, Kinds, Measure,
    MeasureSet, OperationRow, Partial, Profile, Result, Tag, Text, Totals,
};

use crate::usage;

/// What the tables and the gates are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Functions,
    Operations,
    Tags,
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "function" => Ok(Self::Functions),
            "operation" => Ok(Self::Operations),
            "tag" => Ok(Self::Tags),
            _ => Err(usage(format!("by must be 'function', 'operation' or 'tag', not {name:?}"))),
        }
    }
}

impl Subject {
    pub fn noun(self) -> &'static str {
        ["function", "operation", "tag"][self as usize]
    }

    pub fn measures(self) -> Vec<Measure> {
        match self {
            Self::Functions => Measure::shown_on(Kinds::FUNCTIONS).collect(),
            Self::Operations => OperationRow::MEASURES.into(),
            Self::Tags => Measure::shown_on(Kinds::TAGS).collect(),
        }
    }

    pub(super) fn check_shown(self, measure: Measure) -> Result<()> {
        match self.measures().contains(&measure) {
            true => Ok(()),
            false => Err(usage(format!("{}s have no {}; see --by", self.noun(), measure.name()))),
        }
    }
}

/// What makes two functions the same across runs: neither line nor directory counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatchKey {
    kind: FunctionKind,
    module: Text,
    qualname: Text,
    instance: Option<Text>,
}

/// Builds [`MatchKey`]s for a pair of profiles.
#[derive(Clone, Copy, Debug)]
pub struct Matcher {
    /// Files from other profilers have no module names, so both sides go by file name.
    by_file: bool,
}

impl Matcher {
    pub fn new(base: &Profile, head: &Profile) -> Self {
        let mut sessions = base.sessions.iter().chain(&head.sessions);
        Self { by_file: sessions.any(|session| session.source != yrs_model::Source::YappiRs) }
    }

    pub fn key(self, function: &Function) -> MatchKey {
        let has_module = !self.by_file && !function.module.is_empty();
        let module = if has_module { function.module.clone() } else { function.file.file_name() };
        let qualname = &function.qualname;
        let qualname = if self.by_file { qualname.after_last(".") } else { qualname.clone() };
        MatchKey { kind: function.kind, module, qualname, instance: function.instance.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The head's version of the function, or the base's if the head lacks it.
    pub function: Function,
    /// For a source line: its number and text.
    pub line: Option<(u32, Text)>,
    /// Set if the row is a tag. `function` is then a placeholder that holds only the tag's name.
    pub tag: Option<Tag>,
    /// For an operation: where it was made.
    pub place: Option<String>,
    pub base: Option<Totals>,
    pub head: Option<Totals>,
    /// What light mode or a budget left partial on either side, even on a side that has no row for the function.
    pub partial: Partial,
}

impl Change {
    fn of(function: Function) -> Self {
        Self {
            function,
            line: None,
            tag: None,
            place: None,
            base: None,
            head: None,
            partial: Partial::Nothing,
        }
    }

    pub fn status(&self) -> &'static str {
        match (&self.base, &self.head) {
            _ if self.partial >= Partial::Sample => "partial",
            (None, _) => "new",
            (_, None) => "vanished",
            _ => "both",
        }
    }

    pub fn title(&self) -> String {
        match &self.line {
            Some((_, text)) => format!("{}: {text}", self.function.title()),
            None => self.function.title(),
        }
    }

    pub fn location(&self) -> String {
        if let Some(place) = self.place.as_ref().filter(|it| !it.is_empty()) {
            return place.clone();
        }
        if self.tag.is_some() {
            return "tag".into();
        }
        let line = self.line.as_ref().map_or(self.function.line, |(number, _)| *number);
        Function { line, ..self.function.clone() }.location()
    }
}

#[derive(Clone, Debug)]
pub struct Diff {
    pub clock: Clock,
    pub order: Measure,
    pub functions: Vec<Change>,
    pub instances: Vec<Change>,
    pub lines: Vec<Change>,
    pub tags: Vec<Change>,
    pub operations: Vec<Change>,
    pub subject: Subject,
    pub is_less_overhead: bool,
    pub(super) is_sampled: bool,
    pub(super) matcher: Matcher,
    absent: MeasureSet,
}

type Changes<K> = IndexMap<K, Change, FxBuildHasher>;

fn add<K: std::hash::Hash + Eq>(
    changes: &mut Changes<K>,
    key: K,
    is_head: bool,
    (function, line): (Function, Option<(u32, Text)>),
    totals: &Totals,
) {
    let change = changes.entry(key).or_insert_with(|| Change::of(function.clone()));
    change.partial = change.partial.max(totals.partial);
    let side = if is_head { &mut change.head } else { &mut change.base };
    side.get_or_insert_default().add(totals);
    (change.function, change.line) = (function, line);
}

impl Diff {
    /// Largest change in `order` first, then largest change in time.
    pub fn new(
        base: &Profile,
        head: &Profile,
        filter: &CodeFilter,
        order: Measure,
        subject: Subject,
    ) -> Result<Self> {
        let order = if subject == Subject::Functions { order } else { order.inclusive() };
        subject.check_shown(order)?;
        if subject == Subject::Operations
            && [base, head].iter().any(|it| it.absent().has(Measure::Queries))
        {
            return Err(usage("cannot compare operations: an input was recorded without them"));
        }
        let matcher = Matcher::new(base, head);
        let (mut functions, mut instances) = (Changes::default(), Changes::default());
        let (mut lines, mut tags) = (Changes::default(), Changes::default());
        let (mut operations, mut absent) = (Changes::default(), MeasureSet::default());
        for (profile, is_head) in [(base, false), (head, true)] {
            absent.add(profile.absent());
            for row in profile.function_rows() {
                let function = profile.function(row.function).without_instance();
                add(&mut functions, matcher.key(&function), is_head, (function, None), &row.totals);
            }
            for function in profile.partial_functions().iter() {
                let change = functions.entry(matcher.key(&function));
                change.or_insert_with(|| Change::of(function)).partial = Partial::Everything;
            }
            for row in profile.instance_rows() {
                let function = profile.function(row.function).clone();
                add(&mut instances, matcher.key(&function), is_head, (function, None), &row.totals);
            }
            for row in profile.tag_rows() {
                let GroupKey::Tag(Some(tag)) = row.key else { continue };
                let (qualname, kind) = (tag.to_string().into(), FunctionKind::Probe);
                let function = Function { qualname, kind, ..Function::default() };
                add(&mut tags, tag, is_head, (function, None), &row.totals);
            }
            for row in profile.operation_rows() {
                let function = profile.function(row.function).clone();
                let key = (function.module.clone(), function.qualname.clone());
                add(&mut operations, key.clone(), is_head, (function, None), &row.totals);
                operations[&key].place = Some(super::operations::place(profile, &row));
            }
            // Lines are matched by their text, and equal lines by their order.
            let mut seen: FxHashMap<(FunctionId, Text), u32> = FxHashMap::default();
            for row in profile.line_rows() {
                let function = profile.function(row.function).clone();
                let source = profile.source(row.function, row.number);
                let text =
                    source.map_or_else(Text::default, |t| Text::new(t.as_bytes().trim_ascii()));
                let repeat = seen.entry((row.function, text.clone())).or_default();
                *repeat += 1;
                let key = (matcher.key(&function), text.clone(), *repeat);
                add(&mut lines, key, is_head, (function, Some((row.number, text))), &row.totals);
            }
        }
        if base.is_sampled() || head.is_sampled() {
            let changes = functions.values_mut().chain(instances.values_mut());
            for change in changes.chain(lines.values_mut()).chain(operations.values_mut()) {
                change.partial = change.partial.max(Partial::Sample);
            }
            tags.values_mut().for_each(|it| it.partial = Partial::WithinBlocks);
        }
        let clock = base.clock.max(head.clock);
        let mut diff = Self {
            clock,
            order,
            functions: vec![],
            instances: vec![],
            lines: vec![],
            tags: vec![],
            operations: vec![],
            subject,
            is_less_overhead: head.is_less_overhead,
            is_sampled: base.is_sampled() || head.is_sampled(),
            matcher,
            absent,
        };
        diff.functions = diff.ranked(functions.into_values(), filter);
        diff.instances = diff.ranked(instances.into_values(), filter);
        diff.lines = diff.ranked(lines.into_values(), filter);
        let tags = tags.into_iter().map(|(tag, change)| Change { tag: Some(tag), ..change });
        diff.tags = diff.ranked(tags, &CodeFilter::default());
        diff.operations = diff.ranked(operations.into_values(), &CodeFilter::default());
        Ok(diff)
    }

    /// Whether the tables show any time from which the profiler's overhead can be subtracted.
    pub fn shows_computing(&self) -> bool {
        use Measure::*;
        match self.subject {
            Subject::Functions => true,
            Subject::Operations => false,
            Subject::Tags => [Total, WallTotal, CpuTotal].contains(&self.order),
        }
    }

    fn ranked(&self, changes: impl Iterator<Item = Change>, filter: &CodeFilter) -> Vec<Change> {
        let mut changes: Vec<_> =
            changes.filter(|change| filter.allows(&change.function)).collect();
        changes.sort_by_cached_key(|change| {
            let size = |measure| self.values(change, measure).map(|(a, b)| a.abs_diff(b));
            std::cmp::Reverse((size(self.order), size(Measure::WallTotal), size(Measure::CpuTotal)))
        });
        changes
    }

    /// The measure in base and head, with zero where the function did not run; `None` if either
    /// profile lacks the measure, or either side lacks the percentile or is partial.
    pub fn values(&self, change: &Change, measure: Measure) -> Option<(u128, u128)> {
        let value = |side: Option<Totals>| {
            Totals { absent: self.absent, ..side.unwrap_or_default() }.get(measure, self.clock)
        };
        value(change.base).zip(value(change.head)).filter(|_| !change.partial.includes(measure))
    }

    pub fn has(&self, measure: Measure) -> bool {
        Totals::can_have(self.absent, measure, self.clock)
    }
}
