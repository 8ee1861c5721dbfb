//! What every target does: whatever a reader accepts must be safe in everything downstream.

use std::sync::Arc;

use yappi_rs::export::{self, Format};
use yappi_rs::format::{from_bytes, to_bytes};
use yappi_rs::profile::Measure;
use yappi_rs::profile::diff::Diff;
use yappi_rs::profile::query::{Query, View};
use yappi_rs::profile::tree::Weight;
use yappi_rs::profile::{CodeFilter, Profile};
use yappi_rs::table::{self, Style};

pub fn exercise(bytes: &[u8]) {
    let Ok(profile) = from_bytes(bytes).map(Arc::new) else { return };
    // One use for each input keeps the fuzzer's time in the readers.
    let choice = bytes.iter().fold(0, |sum, &byte| sum + usize::from(byte)) % 13;
    match choice {
        ..8 => {
            drop(export::write(&profile, Format::ALL[choice].0, Weight::Wall, &mut std::io::sink()))
        }
        8 | 9 => {
            let view = if choice == 8 { View::Summary } else { View::Tree };
            let style = Style { width: Some(80), bold: false };
            drop(table::report::render(&profile, &Query { view, ..Query::default() }, style));
        }
        10 => drop(Profile::merge([(*profile).clone(), (*profile).clone()])),
        11 => {
            let diff =
                Diff::new(&Profile::default(), &profile, &CodeFilter::default(), Measure::Calls, false).unwrap();
            table::diff::markdown(&diff, 5);
        }
        _ => {
            if let Ok(saved) = to_bytes(&profile) {
                from_bytes(&saved).expect("what we write, we can read");
            }
        }
    }
}
