//! Compares two profiles, and judges the comparison.

use std::str::FromStr;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::groups::GroupKey;
use super::histogram::LEAST_LONG_NS;
use super::totals::Totals;
use super::{
    Clock, CodeFilter, Function, FunctionId, FunctionKind, Kinds, Measure, MeasureSet, Partial,
    Profile, Tag,
};
use crate::error::{Error, Result};
use crate::text::Text;

/// What makes two functions the same across runs: neither line nor directory counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatchKey {
    kind: FunctionKind,
    module: Text,
    qualname: Text,
    instance: Option<Text>,
}

/// Builds [`MatchKey`]s for a pair of profiles.
#[derive(Clone, Copy)]
pub struct Matcher {
    /// Files from other profilers have no module names, so both sides go by file name.
    by_file: bool,
}

impl Matcher {
    pub fn new(base: &Profile, head: &Profile) -> Self {
        let mut sessions = base.sessions.iter().chain(&head.sessions);
        Self { by_file: sessions.any(|session| session.source != super::Source::YappiRs) }
    }

    pub fn key(self, function: &Function) -> MatchKey {
        let (module, qualname) = match self.by_file {
            true => (function.file.file_name(), function.qualname.after_last(".")),
            false if function.module.is_empty() => {
                (function.file.file_name(), function.qualname.clone())
            }
            false => (function.module.clone(), function.qualname.clone()),
        };
        MatchKey { kind: function.kind, module, qualname, instance: function.instance.clone() }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    /// As it is in the head, if it is there.
    pub function: Function,
    /// For a source line: its number and text.
    pub line: Option<(u32, Text)>,
    /// For a tag, whose `function` has only its name.
    pub tag: Option<Tag>,
    pub base: Option<Totals>,
    pub head: Option<Totals>,
    /// On either side, even one that has no row.
    pub partial: Partial,
}

impl Change {
    fn of(function: Function) -> Self {
        Self { function, line: None, tag: None, base: None, head: None, partial: Partial::Nothing }
    }

    pub fn status(&self) -> &'static str {
        match (&self.base, &self.head) {
            _ if self.partial == Partial::Everything => "partial",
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
    /// Whether the tables and the gates are about tags.
    pub is_by_tag: bool,
    pub is_less_overhead: bool,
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
        is_by_tag: bool,
    ) -> Result<Self> {
        let order = if is_by_tag { order.inclusive() } else { order };
        check_shown(order, is_by_tag)?;
        let matcher = Matcher::new(base, head);
        let (mut functions, mut instances) = (Changes::default(), Changes::default());
        let (mut lines, mut tags) = (Changes::default(), Changes::default());
        let mut absent = MeasureSet::default();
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
                let function = Function {
                    qualname: tag.to_string().into(),
                    kind: FunctionKind::Probe,
                    ..Function::default()
                };
                add(&mut tags, tag, is_head, (function, None), &row.totals);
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
        let clock = base.clock.max(head.clock);
        let mut diff = Self {
            clock,
            order,
            functions: vec![],
            instances: vec![],
            lines: vec![],
            tags: vec![],
            is_by_tag,
            is_less_overhead: head.is_less_overhead,
            absent,
        };
        diff.functions = diff.ranked(functions.into_values(), filter);
        diff.instances = diff.ranked(instances.into_values(), filter);
        diff.lines = diff.ranked(lines.into_values(), filter);
        let tags = tags.into_iter().map(|(tag, change)| Change { tag: Some(tag), ..change });
        diff.tags = diff.ranked(tags, &CodeFilter::default());
        Ok(diff)
    }

    /// Whether its tables have any time that the profiler's own cost can be taken off.
    pub fn shows_computing(&self) -> bool {
        use Measure::*;
        !self.is_by_tag || [Total, WallTotal, CpuTotal].contains(&self.order)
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

    /// The functions, or the tags, that break `gate`. A time must also have moved by more than `noise_ns`.
    pub fn failures(&self, gate: &Gate, noise_ns: u128) -> Result<Vec<&Change>> {
        check_shown(gate.measure, self.is_by_tag)?;
        if self.is_by_tag && self.tags.is_empty() {
            return Err(Error::Usage("cannot check tags: neither input has any".into()));
        }
        if !self.has(gate.measure) {
            let name = gate.measure.name();
            return Err(Error::Usage(format!("cannot check {name}: an input lacks that measure")));
        }
        let changes = if self.is_by_tag { &self.tags } else { &self.functions };
        if let Some(partial) = changes.iter().find(|it| it.partial.includes(gate.measure)) {
            return Err(Error::Usage(format!(
                "cannot check {}: light mode left that of {} ({}) partial; record without it",
                gate.measure.name(),
                partial.title(),
                partial.location(),
            )));
        }
        let floor = if gate.measure.is_count() { 0 } else { noise_ns };
        let fails = |change: &&Change| {
            // A function's percentile that is too short to be known is no longer than this.
            let bound = |side: Option<Totals>| {
                let short = (!side?.is_tag).then_some(LEAST_LONG_NS.into());
                side?.get(gate.measure, self.clock).or(short)
            };
            let bounds = || bound(change.base).zip(bound(change.head));
            let (base, head) =
                self.values(change, gate.measure).or_else(bounds).unwrap_or_default();
            base.abs_diff(head) > floor && gate.is_broken_by(base, head)
        };
        Ok(changes.iter().filter(fails).collect())
    }
}

fn check_shown(measure: Measure, is_by_tag: bool) -> Result<()> {
    let (kind, rows) =
        if is_by_tag { (Kinds::TAGS, "tags") } else { (Kinds::FUNCTIONS, "functions") };
    let missing = || Error::Usage(format!("{rows} have no {}; see --by", measure.name()));
    measure.is_shown_on(kind).then_some(()).ok_or_else(missing)
}

/// A limit on change, such as `ncall>+10%`, `wall_ttot>+50ms` or `ncall<-5`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate {
    pub measure: Measure,
    above: bool,
    amount: f64,
    percent: bool,
}

impl Gate {
    fn is_broken_by(&self, base: u128, head: u128) -> bool {
        let change = head as f64 - base as f64;
        let (change, limit) = match self.percent {
            true => (change * 100.0, self.amount * base as f64),
            false => (change, self.amount),
        };
        if self.above { change > limit } else { change < limit }
    }
}

impl FromStr for Gate {
    type Err = Error;

    fn from_str(rule: &str) -> Result<Self> {
        let malformed = || {
            Error::Usage(format!(
                "cannot read the rule {rule:?}; write it like 'ncall>+10%' or 'wall_ttot>+50ms'"
            ))
        };
        let (name, limit) = rule.split_once(['>', '<']).ok_or_else(malformed)?;
        let (measure, limit): (Measure, _) = (name.trim().parse()?, limit.trim());
        // Without a sign, `ncall>100` would read as a limit on the value instead of the change.
        let sign = match limit.as_bytes().first() {
            Some(b'+') => 1.0,
            Some(b'-') => -1.0,
            _ => return Err(malformed()),
        };
        let size = match limit[1..].strip_suffix('%') {
            Some(number) => parse_size(number),
            None if measure.is_count() => parse_size(&limit[1..]),
            None => parse_duration(&limit[1..]).ok().map(|ns| ns as f64),
        };
        let amount = sign * size.ok_or_else(malformed)?;
        Ok(Self { measure, above: rule.contains('>'), amount, percent: limit.ends_with('%') })
    }
}

fn parse_size(number: &str) -> Option<f64> {
    number.trim().parse().ok().filter(|size: &f64| size.is_finite() && *size >= 0.0)
}

/// Nanoseconds from text such as `20ms`. Only zero may go without a unit.
pub fn parse_duration(text: &str) -> Result<u128> {
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
    let scaled =
        |(unit, scale): (&str, f64)| Some(parse_size(text.trim().strip_suffix(unit)?)? * scale);
    let found = units.into_iter().find_map(scaled).or(parse_size(text).filter(|size| *size == 0.0));
    found.map(|ns| ns.round() as u128).ok_or_else(|| {
        Error::Usage(format!("cannot read the time {text:?}; write it like 20ms, 1.5s or 300us"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_break_only_past_their_limit() {
        let broken =
            |rule: &str, base, head| rule.parse::<Gate>().unwrap().is_broken_by(base, head);
        assert!(!broken("ncall>+10%", 100, 110));
        assert!(broken("ncall>+10%", 100, 111));
        assert!(broken("ncall>+10%", 0, 1));
        assert!(broken("ncall < -5", 10, 4));
        assert!(!broken("ncall<-5", 10, 5));
        assert!(broken("wall_ttot>+1.5ms", 0, 1_500_001));
        assert!(!broken("wall_ttot>+1.5ms", 0, 1_500_000));
    }

    #[test]
    fn unclear_rules_are_refused() {
        for rule in ["ncall", "ncall>10", "calls>+1", "wall_ttot>+5", "ncall>+nan%", "ncall>+1ms"] {
            assert!(rule.parse::<Gate>().is_err(), "{rule}");
        }
    }
}
