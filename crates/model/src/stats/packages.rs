//! Time by package.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};

use crate::{CallTree, CodeFilter, Measure, Profile, Totals};

pub struct PackageRow {
    pub name: String,
    pub functions: usize,
    /// Only the call count and the own times are meaningful.
    pub totals: Totals,
    /// Wall time with callees, which needs call paths.
    pub total: Option<u128>,
}

impl PackageRow {
    pub fn has(measure: Measure) -> bool {
        matches!(measure, Measure::Calls | Measure::WallTotal) || measure.name().ends_with("tsub")
    }
}

impl Profile {
    /// The largest own time first.
    pub fn package_rows(&self, filter: &CodeFilter) -> Vec<PackageRow> {
        let mut names = IndexSet::new();
        let of_function: Vec<_> = (self.functions.iter())
            .map(|it| filter.allows(it).then(|| names.insert_full(it.package()).0))
            .collect();
        let (mut totals, mut depths) = (vec![0; names.len()], vec![0; names.len()]);
        let mut stack: Vec<Option<usize>> = Vec::new();
        for node in CallTree::of(self, &self.partitions).nodes {
            for package in stack.drain(node.depth as usize..).flatten() {
                depths[package] -= 1;
            }
            stack.push(of_function[node.function as usize]);
            let Some(package) = of_function[node.function as usize] else { continue };
            if depths[package] == 0 {
                totals[package] += node.totals[Measure::OnStack];
            }
            depths[package] += 1;
        }
        let (mut rows, has_paths) = (IndexMap::new(), self.missing_paths().is_none());
        for row in self.function_rows() {
            let Some(package) = of_function[row.function as usize] else { continue };
            let sum = rows.entry(package).or_insert_with(|| PackageRow {
                name: names[package].clone(),
                functions: 0,
                totals: Totals::default(),
                total: has_paths.then_some(totals[package]),
            });
            sum.functions += 1;
            sum.totals.add(&row.totals);
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|it| Reverse((it.totals[Measure::WallOwn], it.totals[Measure::CpuOwn])));
        rows
    }
}
