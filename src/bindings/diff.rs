//! Comparisons.

use pyo3::prelude::*;
use yrs_model::format::{without_unasked_arguments, write_atomically};
use yrs_model::{CodeFilter, Weight, pair_for_reading};
use yrs_views::analysis::diff;
use yrs_views::analysis::gate::{Rule, parse_duration};
use yrs_views::export::{json, svg};
use yrs_views::table::{self, Style};

use super::convert::{Converted, FileName};
use super::profile::{Profile, written};
use crate::hook::cpython::{Fallible, usage};

#[pyclass(frozen, module = "yappi_rs._core")]
pub struct Diff {
    /// As measured, which is what JSON and the gates have.
    diff: diff::Diff,
    base: Profile,
    head: Profile,
    filter: CodeFilter,
    is_raw: bool,
}

impl Diff {
    fn for_reading(&self) -> Fallible<diff::Diff> {
        let is_raw = self.is_raw || !self.diff.shows_computing();
        let [base, head] = pair_for_reading([&self.base.0, &self.head.0], is_raw);
        self.compare(&base, &head)
    }

    /// Compares two other profiles with the same settings.
    fn compare(
        &self,
        base: &yrs_model::Profile,
        head: &yrs_model::Profile,
    ) -> Fallible<diff::Diff> {
        Ok(diff::Diff::new(base, head, &self.filter, self.diff.order, self.diff.subject)?)
    }
}

fn failures(diff: &diff::Diff, rule: &Rule) -> Fallible<Vec<String>> {
    let describe = |change: &diff::Change| {
        let each = rule.measures().into_iter().map(|measure| {
            let [base, head, difference] = table::diff::values(diff, change, measure);
            format!("{} went from {base} to {head}, {difference}", measure.name())
        });
        let changes = each.collect::<Vec<_>>().join("; ");
        format!("{} ({}): {changes}", change.title(), change.location())
    };
    Ok(diff.failures(rule)?.into_iter().map(describe).collect())
}

#[pymethods]
impl Diff {
    #[new]
    fn new(
        base: Profile,
        head: Profile,
        only: Vec<String>,
        mine: bool,
        sort: &str,
        subject: &str,
        is_raw: bool,
    ) -> Fallible<Self> {
        let filter = CodeFilter { packages: only, mine };
        filter.check(&[&base.0, &head.0])?;
        let diff = diff::Diff::new(&base.0, &head.0, &filter, sort.parse()?, subject.parse()?)?;
        Ok(Self { diff, base, head, filter, is_raw })
    }

    /// A `limit` of zero gives every row.
    fn render(&self, format: &str, limit: usize, style: Converted<Style>) -> Fallible<String> {
        let limit = if limit == 0 { usize::MAX } else { limit };
        match format {
            "text" => Ok(table::diff::text(&self.for_reading()?, limit, style.0)),
            "markdown" => Ok(table::diff::markdown(&self.for_reading()?, limit)),
            "json" => Ok(written(|out| json::write_diff(&self.diff, limit, out))?),
            _ => Err(usage(format!("format must be text, markdown or json, not {format:?}"))),
        }
    }

    /// One line for each function that breaks the rule, in the whole or under each tag that both have.
    fn failures(
        &self,
        rule: &str,
        noise_floor: &str,
        ignores_new: bool,
        is_per_tag: bool,
    ) -> Fallible<Vec<String>> {
        let mut rule: Rule = rule.parse()?;
        rule.noise = parse_duration(noise_floor)?;
        if ignores_new {
            // An old function that is new to one tag is just what a gate is for.
            rule.excused = self.diff.only_in_head();
        }
        if !is_per_tag {
            return failures(&self.diff, &rule);
        }
        let shared = self.diff.tags.iter().filter(|it| it.status() == "both");
        let tags: Vec<_> = shared.filter_map(|it| it.tag.as_ref()).collect();
        if tags.is_empty() {
            return Err(usage("cannot check tag by tag: the inputs have no tag in common"));
        }
        let (base, head, mut lines) = (self.base.0.by_tag(), self.head.0.by_tag(), Vec::new());
        for tag in tags {
            let diff = self.compare(&base(tag)?, &head(tag)?)?;
            lines.extend(failures(&diff, &rule)?.into_iter().map(|it| format!("in {tag}, {it}")));
        }
        Ok(lines)
    }

    fn save_flamegraph(&self, path: FileName, measure: &str) -> Fallible<()> {
        let weight: Weight = measure.parse()?;
        let is_raw = self.is_raw || !weight.has_overhead();
        let [base, head] = pair_for_reading([&self.base.0, &self.head.0], is_raw);
        let [base, head] = [&base, &head].map(without_unasked_arguments);
        let (base, head) = (base?, head?);
        Ok(write_atomically(&path.0, |out| svg::write_differential(&base, &head, weight, out))?)
    }
}
