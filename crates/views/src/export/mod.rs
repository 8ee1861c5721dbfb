//! Profiles in other tools' formats. Each exporter takes a profile and a writer.

mod callgrind;
mod collapsed;
mod html;
pub mod json;
mod lanes;
mod options;
mod palette;
mod pprof;
mod speedscope;
mod stacks;
pub mod svg;
mod trace;

use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use yrs_model::format::pstats;
use yrs_model::{Error, Profile, Result, Text, Weight};

use crate::table::overhead_note;
use crate::usage;

pub use options::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Svg,
    /// What flame graph tools call folded stacks.
    Collapsed,
    Speedscope,
    Pstats,
    Callgrind,
    Pprof,
    Trace,
    Json,
}

impl Format {
    /// Each format, with its name and its file name ending.
    pub const ALL: [(Self, &str, &str); 9] = [
        (Self::Html, "html", ".html"),
        (Self::Svg, "svg", ".svg"),
        (Self::Collapsed, "folded", ".folded"),
        (Self::Speedscope, "speedscope", ".speedscope.json"),
        (Self::Pstats, "pstats", ".pstats"),
        (Self::Callgrind, "callgrind", ".callgrind"),
        (Self::Pprof, "pprof", ".pb.gz"),
        (Self::Trace, "trace", ".trace.json"),
        (Self::Json, "json", ".json"),
    ];

    const OTHER_ENDINGS: [(Self, &str); 3] =
        [(Self::Pstats, ".pstat"), (Self::Html, ".htm"), (Self::Pprof, ".pprof")];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(format, ..)| *format == self).map_or("", |(_, name, _)| name)
    }

    pub fn of_path(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let endings = Self::ALL.into_iter().map(|(format, _, ending)| (format, ending));
        let found = endings.chain(Self::OTHER_ENDINGS).find(|(_, ending)| name.ends_with(ending));
        found.map(|(format, _)| format).ok_or_else(|| {
            let endings = Self::ALL.map(|(.., ending)| ending).join(", ");
            let remedy = format!("name one, or end the name with {endings}");
            usage(format!("{}: cannot tell the format; {remedy}", Text::from(path)))
        })
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            Self::ALL.iter().find(|(_, known, ending)| [*known, &ending[1..]].contains(&name));
        found.map(|(format, ..)| *format).ok_or_else(|| {
            let names = Self::ALL.map(|(_, name, _)| name).join(", ");
            usage(format!("unknown format {name:?}; choose from {names}"))
        })
    }
}

/// Writes the profile, and returns notes on anything that the output leaves out.
pub fn write(
    profile: &Arc<Profile>,
    format: Format,
    options: &Options,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    if format == Format::Html {
        return html::write(profile, options, out).map(|()| Vec::new());
    }
    let Options { weight, is_raw, .. } = *options;
    let is_physical =
        matches!(format, Format::Json | Format::Trace | Format::Pstats | Format::Callgrind);
    // A pprof file holds every clock, whichever weight is its default.
    let has_clocks = format == Format::Pprof && weight != Weight::Latency;
    let profile =
        profile.for_reading(is_raw || is_physical || !(has_clocks || weight.has_overhead()));
    let profile =
        if is_physical && weight == Weight::Latency { profile } else { weight.source(&profile)? };
    let partial =
        if format == Format::Json { Default::default() } else { profile.partial_functions() };
    let profile = profile.with_partial_in_names(&partial);
    let has_counts = matches!(format, Format::Pstats | Format::Callgrind | Format::Pprof);
    let profile = &if has_counts { profile.with_sampled_in_names() } else { profile };
    match format {
        Format::Html => Ok(()),
        Format::Json => json::write_everything(profile, out),
        Format::Trace => trace::write(profile, out),
        Format::Pstats => pstats::write(profile, out),
        Format::Callgrind => callgrind::write(profile, out),
        Format::Svg => svg::write(profile, weight, out),
        Format::Collapsed => collapsed::write(profile, weight, out),
        Format::Speedscope => speedscope::write(profile, weight, out),
        Format::Pprof => pprof::write(profile, weight, out),
    }?;
    Ok(match format {
        Format::Svg | Format::Collapsed | Format::Speedscope | Format::Pprof => {
            // The other formats state the overhead in the file itself.
            let overhead = overhead_note(profile).filter(|_| format == Format::Collapsed);
            [profile.gaps.describe(), stacks::caveats(profile), Vec::from_iter(overhead)].concat()
        }
        Format::Pstats | Format::Callgrind => {
            let is_lost = ![Weight::Wall, Weight::Cpu].contains(&weight);
            let lost = is_lost
                .then(|| format!("{} has no place for {} time", format.name(), weight.name()));
            profile.gaps.describe().into_iter().chain(lost).collect()
        }
        Format::Trace => trace::caveats(profile),
        Format::Html | Format::Json => Vec::new(),
    })
}
