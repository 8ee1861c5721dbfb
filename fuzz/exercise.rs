//! What every target does: whatever a reader accepts must be safe in everything downstream.

use std::sync::Arc;

use yrs_model::format::{from_bytes, to_bytes};
use yrs_model::{CodeFilter, Grouping, Measure, Profile, Weight};
use yrs_views::analysis::diff::{Diff, Subject};
use yrs_views::analysis::query::{Query, View};
use yrs_views::export::{self, Format};
use yrs_views::table::{self, Style};

pub fn exercise(bytes: &[u8]) {
    let Ok(profile) = from_bytes(bytes).map(Arc::new) else { return };
    // One use for each input keeps the fuzzer's time in the readers.
    let choice = bytes.iter().fold(0, |sum, &byte| sum + usize::from(byte));
    let (kind, detail) = (choice % 8, choice / 8);
    match kind {
        ..3 => {
            let (format, ..) = Format::ALL[detail % Format::ALL.len()];
            let weight = if kind == 0 { Weight::Latency } else { Weight::Wall };
            drop(export::write(
                &profile,
                format,
                &export::Options::new(weight),
                &mut std::io::sink(),
            ));
        }
        3 | 4 => {
            let views = [
                View::Summary,
                View::Tree,
                View::Imports,
                View::Packages,
                View::Groups(Grouping::Process),
                View::Breakdown,
                View::Operations,
                View::Latency,
                View::Waits,
                View::Slowest(3),
                View::Blocking(1_000_000),
                View::Groups(Grouping::Tag),
                View::Callers("*".into()),
            ];
            let view = views[detail % views.len()].clone();
            let is_logical = kind == 4 && matches!(view, View::Tree | View::Callers(_));
            let query = Query { view, is_logical, folds: true, ..Query::default() };
            drop(table::report::render(&profile, &query, Style { width: Some(80), bold: false }));
        }
        5 => drop(Profile::merge([(*profile).clone(), (*profile).clone()])),
        6 => {
            let (base, filter) = (Profile::default(), CodeFilter::default());
            let subject = [Subject::Functions, Subject::Operations, Subject::Tags][detail % 3];
            if let Ok(diff) = Diff::new(&base, &profile, &filter, Measure::Calls, subject) {
                table::diff::markdown(&diff, 5);
            }
        }
        _ => {
            if let Ok(saved) = to_bytes(&profile) {
                from_bytes(&saved).expect("what we write, we can read");
            }
        }
    }
}
