//! Regression gates: rules that fail a comparison.

use std::str::FromStr;

use rustc_hash::FxHashSet;
use yrs_model::{Error, LEAST_LONG_NS, Measure, Partial, Result, Totals};

use super::diff::{Change, Diff, MatchKey, Subject};
use crate::usage;

impl Diff {
    /// The functions, or the tags, that only the head has.
    pub fn only_in_head(&self) -> FxHashSet<MatchKey> {
        let new = self.judged().iter().filter(|it| it.base.is_none());
        new.map(|it| self.matcher.key(&it.function)).collect()
    }

    /// The functions, or the tags, that break all of the rule's limits.
    pub fn failures(&self, rule: &Rule) -> Result<Vec<&Change>> {
        rule.limits.iter().try_for_each(|it| self.check_gate(it.measure))?;
        let is_judged =
            |change: &&Change| !rule.excused.contains(&self.matcher.key(&change.function));
        let fails =
            |change: &&Change| rule.limits.iter().all(|it| self.breaks(change, it, rule.noise));
        // An edited statement is a new operation in place of a vanished one, so its kind must have grown too.
        let is_growth = |change: &&Change| {
            self.subject != Subject::Operations
                || change.base.is_some()
                || fails(&&self.all_of_kind(change))
        };
        Ok(self.judged().iter().filter(is_judged).filter(fails).filter(is_growth).collect())
    }

    /// The sum of the operations that have the kind of this one, with this one's percentiles.
    fn all_of_kind(&self, operation: &Change) -> Change {
        let others =
            self.operations.iter().filter(|it| it.function.module == operation.function.module);
        let sum = |side: fn(&Change) -> Option<Totals>| {
            let mut sum = Totals::default();
            others.clone().filter_map(side).for_each(|it| sum.add(&it));
            Some(Totals { percentiles: side(operation).unwrap_or_default().percentiles, ..sum })
        };
        Change { base: sum(|it| it.base), head: sum(|it| it.head), ..operation.clone() }
    }

    fn judged(&self) -> &[Change] {
        match self.subject {
            Subject::Functions => &self.functions,
            Subject::Operations => &self.operations,
            Subject::Tags => &self.tags,
        }
    }

    fn check_gate(&self, measure: Measure) -> Result<()> {
        self.subject.check_shown(measure)?;
        let name = measure.name();
        let why = match self.judged().iter().find(|it| it.partial.includes(measure)) {
            _ if self.subject == Subject::Tags && self.tags.is_empty() => {
                "tags: neither input has any".into()
            }
            _ if !self.has(measure) => format!("{name}: an input lacks that measure"),
            _ if self.is_sampled
                && (self.subject != Subject::Tags || Partial::WithinBlocks.includes(measure)) =>
            {
                format!(
                    "{name}: a budget recorded only a sample; check tags' counts and percentiles, or record without one"
                )
            }
            Some(partial) => {
                let subject = format!("{} ({})", partial.title(), partial.location());
                format!("{name}: light mode left that of {subject} partial; record without it")
            }
            None => return Ok(()),
        };
        Err(usage(format!("cannot check {why}")))
    }

    fn breaks(&self, change: &Change, limit: &Limit, noise: u128) -> bool {
        // A function's percentile is unknown if it is under `LEAST_LONG_NS`, so use that as its bound.
        let bound = |side: Option<Totals>| {
            let short = (!side?.is_tag).then_some(LEAST_LONG_NS.into());
            side?.get(limit.measure, self.clock).or(short)
        };
        let bounds = || bound(change.base).zip(bound(change.head));
        let (base, head) = self.values(change, limit.measure).or_else(bounds).unwrap_or_default();
        let floor = if limit.measure.is_count() { 0 } else { noise };
        base.abs_diff(head) > floor && limit.is_broken_by(base, head)
    }
}

/// Limits joined by `and`, such as `ncall>+10% and +100`.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    limits: Vec<Limit>,
    /// The noise floor: a time breaks a limit only if it changed by more than this many nanoseconds.
    pub noise: u128,
    pub excused: FxHashSet<MatchKey>,
}

impl Rule {
    pub fn measures(&self) -> Vec<Measure> {
        let mut measures: Vec<_> = self.limits.iter().map(|it| it.measure).collect();
        measures.dedup();
        measures
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(rule: &str) -> Result<Self> {
        let (mut limits, mut subject) = (Vec::new(), "");
        for part in rule.split(" and ") {
            // A part such as `+100` takes its measure and operator from the part before it.
            if let Some(at) = part.find(['>', '<']) {
                subject = &part[..=at];
                limits.push(part.parse()?);
            } else {
                limits.push(format!("{subject}{part}").parse()?);
            }
        }
        Ok(Self { limits, ..Self::default() })
    }
}

/// A limit on change, such as `ncall>+10%`, `wall_ttot>+50ms` or `ncall<-5`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Limit {
    measure: Measure,
    above: bool,
    amount: f64,
    percent: bool,
}

impl Limit {
    fn is_broken_by(&self, base: u128, head: u128) -> bool {
        let change = head as f64 - base as f64;
        let (change, limit) = match self.percent {
            true => (change * 100.0, self.amount * base as f64),
            false => (change, self.amount),
        };
        if self.above { change > limit } else { change < limit }
    }
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(rule: &str) -> Result<Self> {
        let advice = "write it like 'ncall>+10%' or 'wall_ttot>+50ms'";
        let malformed = || usage(format!("cannot read the rule {rule:?}; {advice}"));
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
    let unreadable =
        || usage(format!("cannot read the time {text:?}; write it like 20ms, 1.5s or 300us"));
    found.map(|ns| ns.round() as u128).ok_or_else(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_break_only_past_their_limit() {
        let broken =
            |rule: &str, base, head| rule.parse::<Limit>().unwrap().is_broken_by(base, head);
        assert!(!broken("ncall>+10%", 100, 110));
        assert!(broken("ncall>+10%", 100, 111));
        assert!(broken("ncall>+10%", 0, 1));
        assert!(broken("ncall < -5", 10, 4));
        assert!(!broken("ncall<-5", 10, 5));
        assert!(broken("wall_ttot>+1.5ms", 0, 1_500_001));
        assert!(!broken("wall_ttot>+1.5ms", 0, 1_500_000));
    }

    #[test]
    fn a_bare_change_takes_the_measure_before_it() {
        let limits = |rule: &str| rule.parse::<Rule>().map(|it| it.limits).ok();
        assert_eq!(limits("ncall>+10% and +100"), limits("ncall>+10% and ncall>+100"));
        assert_eq!(limits("ncall>+1 and cpu_ttot<-1ms and -5%").map(|it| it.len()), Some(3));
        assert_eq!(["+100", "ncall>+1 and ", "ncall>+1 or +2"].map(limits), [None, None, None]);
    }

    #[test]
    fn unclear_rules_are_refused() {
        for rule in ["ncall", "ncall>10", "calls>+1", "wall_ttot>+5", "ncall>+nan%", "ncall>+1ms"] {
            assert!(rule.parse::<Limit>().is_err(), "{rule}");
        }
    }
}
