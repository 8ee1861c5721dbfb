//! The table of measures. Sums, merges, the file, Python's rows, JSON, the text reports and the
//! HTML page all follow it.

use std::str::FromStr;

use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    /// Nanoseconds.
    Time,
}

/// How the values of several records become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Max,
    /// A count, or own time: every record adds to it.
    Sum,
    /// A sum that includes callees, so a recursive call adds nothing. In a call tree it is summed from the given
    /// own-time measure, if there is one.
    Inclusive(Option<Measure>),
}

/// Where a measure's value comes from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// Recorded for the `kept` kinds of row. Columns are part of the file format: a new measure takes the next
    /// free one.
    Stored { column: usize, combine: Combine, kept: Kinds },
    /// The first measure less the second.
    Difference(Measure, Measure),
    /// One of two measures, as the profile's clock says.
    ByClock { cpu: Measure, wall: Measure },
    /// Computed by a special case in [`Totals::get`](crate::Totals::get).
    Special,
}

/// A set of kinds of row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const FUNCTIONS: Self = Self(1);
    pub const PATHS: Self = Self(2);
    /// Also tags and processes.
    pub const THREADS: Self = Self(4);
    pub const LINES: Self = Self(8);
    /// The measures of a tag's blocks, which thread rows do not have.
    pub const BLOCKS: Self = Self(16);
    pub const TAGS: Self = Self::THREADS.and(Self::BLOCKS);

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    /// How many measures are stored for these rows.
    pub const fn columns(self) -> usize {
        let (mut count, mut at) = (0, 0);
        while at < TABLE.len() {
            if let Origin::Stored { kept, .. } = TABLE[at].origin {
                count += kept.has(self) as usize;
            }
            at += 1;
        }
        count
    }
}

const NOWHERE: Kinds = Kinds(0);
const FUNCTIONS: Kinds = Kinds::FUNCTIONS;
const THREADS: Kinds = Kinds::THREADS;
const BLOCKS: Kinds = Kinds::BLOCKS;
const CALLS: Kinds = FUNCTIONS.and(Kinds::PATHS);
const CALLS_AND_LINES: Kinds = CALLS.and(Kinds::LINES);
const EVERYWHERE: Kinds = CALLS_AND_LINES.and(THREADS);

struct Definition {
    name: &'static str,
    unit: Unit,
    /// The rows that have a field of this name.
    shown: Kinds,
    origin: Origin,
    /// With a heading, the measure gets a column in any report where it is not zero.
    heading: Option<&'static str>,
}

const fn stored(column: usize, combine: Combine, kept: Kinds) -> Origin {
    Origin::Stored { column, combine, kept }
}

macro_rules! measures {
    ($($measure:ident: $name:literal, $unit:ident, $shown:expr, $origin:expr, $heading:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Measure { $($measure),* }

        const ALL: &[Measure] = &[$(Measure::$measure),*];
        const TABLE: &[Definition] = {
            use Combine::*;
            use Measure::*;
            use Origin::*;
            &[$(Definition {
                name: $name, unit: Unit::$unit, shown: $shown, origin: $origin, heading: $heading
            }),*]
        };
    };
}

// Rows list their fields in this order. docs/measures.md says what each one means.
measures! {
    Calls:          "ncall",          Count, CALLS.and(THREADS), stored(0, Sum, CALLS_AND_LINES), None;
    OutermostCalls: "nactualcall",    Count, FUNCTIONS,          Special, None;
    Resumes:        "nresume",        Count, CALLS,              stored(6, Sum, CALLS), None;
    Open:           "nopen",          Count, CALLS,              stored(12, Sum, CALLS), Some("open");
    Switches:       "sched_count",    Count, THREADS,            stored(9, Sum, THREADS), None;
    Total:          "ttot",           Time,  EVERYWHERE,         ByClock { cpu: CpuTotal, wall: WallTotal }, None;
    Own:            "tsub",           Time,  CALLS,              ByClock { cpu: CpuOwn, wall: WallOwn }, None;
    Average:        "tavg",           Time,  FUNCTIONS,          Special, None;
    OnStack:        "stack_ttot",     Time,  NOWHERE,            stored(1, Inclusive(Some(WallOwn)), EVERYWHERE), None;
    WallTotal:      "wall_ttot",      Time,  EVERYWHERE,         Special, None;
    WallOwn:        "wall_tsub",      Time,  CALLS,              stored(3, Sum, CALLS), None;
    CpuTotal:       "cpu_ttot",       Time,  EVERYWHERE,         stored(2, Inclusive(Some(CpuOwn)), EVERYWHERE), None;
    CpuOwn:         "cpu_tsub",       Time,  CALLS,              stored(4, Sum, CALLS), None;
    WaitTotal:      "wait_ttot",      Time,  EVERYWHERE,         Difference(OnStack, CpuTotal), None;
    WaitOwn:        "wait_tsub",      Time,  CALLS,              Difference(WallOwn, CpuOwn), None;
    Awaited:        "await_ttot",     Time,  CALLS_AND_LINES.and(BLOCKS), stored(7, Inclusive(None), CALLS_AND_LINES), Some("await");
    MaxCall:        "tmax",           Time,  CALLS.and(BLOCKS),  stored(5, Max, CALLS), None;
    MaxStep:        "max_step",       Time,  CALLS,              stored(8, Max, CALLS), None;
    GilTotal:       "gil_ttot",       Time,  EVERYWHERE,         stored(15, Inclusive(Some(GilOwn)), EVERYWHERE), None;
    GilOwn:         "gil_tsub",       Time,  CALLS,              stored(16, Sum, CALLS), None;
    LockTotal:      "lock_ttot",      Time,  EVERYWHERE,         stored(17, Inclusive(Some(LockOwn)), EVERYWHERE), None;
    LockOwn:        "lock_tsub",      Time,  CALLS,              stored(18, Sum, CALLS), None;
    SleepTotal:     "sleep_ttot",     Time,  EVERYWHERE,         stored(21, Inclusive(Some(SleepOwn)), EVERYWHERE), None;
    SleepOwn:       "sleep_tsub",     Time,  CALLS,              stored(22, Sum, CALLS), None;
    PreemptedTotal: "preempted_ttot", Time,  EVERYWHERE,         Special, None;
    PreemptedOwn:   "preempted_tsub", Time,  CALLS,              Special, None;
    ParkedTotal:    "parked_ttot",    Time,  EVERYWHERE,         stored(23, Inclusive(Some(ParkedOwn)), EVERYWHERE), None;
    ParkedOwn:      "parked_tsub",    Time,  CALLS,              stored(24, Sum, CALLS), None;
    IoTotal:        "io_ttot",        Time,  EVERYWHERE,         stored(19, Inclusive(Some(IoOwn)), EVERYWHERE), None;
    IoOwn:          "io_tsub",        Time,  CALLS,              stored(20, Sum, CALLS), None;
    GcTotal:        "gc_ttot",        Time,  EVERYWHERE,         stored(13, Inclusive(Some(GcOwn)), EVERYWHERE), None;
    GcOwn:          "gc_tsub",        Time,  CALLS,              stored(14, Sum, CALLS), None;
    OverheadTotal:  "overhead_ttot",  Time,  EVERYWHERE,         stored(10, Inclusive(Some(OverheadOwn)), EVERYWHERE), None;
    OverheadOwn:    "overhead_tsub",  Time,  CALLS,              stored(11, Sum, CALLS), None;
    Ranked:         "nranked",        Count, NOWHERE,            stored(25, Sum, CALLS), None;
    Blocks:         "count",          Count, BLOCKS,             stored(26, Sum, THREADS), None;
    Recorded:       "nrecorded",      Count, BLOCKS,             Special, None;
    Elapsed:        "elapsed",        Time,  BLOCKS,             stored(27, Sum, THREADS), None;
    MaxBlock:       "max_block",      Time,  NOWHERE,            stored(28, Max, THREADS), None;
    AwaitedOwn:     "await_tsub",     Time,  CALLS,              stored(29, Sum, CALLS), None;
    Raised:         "nraised",        Count, NOWHERE,            stored(30, Sum, CALLS), None;
    Queries:        "nqueries",       Count, BLOCKS,             stored(31, Sum, THREADS), None;
    Unrecorded:     "nunrecorded",    Count, NOWHERE,            stored(32, Sum, THREADS), None;
    UnrecordedTime: "unrecorded",     Time,  NOWHERE,            stored(33, Sum, THREADS), None;
    P50:            "p50",            Time,  FUNCTIONS.and(BLOCKS), Special, None;
    P90:            "p90",            Time,  FUNCTIONS.and(BLOCKS), Special, None;
    P99:            "p99",            Time,  FUNCTIONS.and(BLOCKS), Special, None;
}

/// How many measures are stored.
pub const COLUMNS: usize = EVERYWHERE.columns();

/// A stored measure.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub measure: Measure,
    pub combine: Combine,
    pub kept: Kinds,
}

/// The stored measures by column. Compilation fails if two share a column.
pub const STORED: [Column; COLUMNS] = {
    let mut columns = [Column { measure: ALL[0], combine: Combine::Max, kept: NOWHERE }; COLUMNS];
    let mut at = 0;
    while at < TABLE.len() {
        if let Origin::Stored { column, combine, kept } = TABLE[at].origin {
            assert!(columns[column].kept.0 == NOWHERE.0, "two measures share a column");
            columns[column] = Column { measure: ALL[at], combine, kept };
        }
        at += 1;
    }
    columns
};

impl Measure {
    /// The measures that these rows have as fields.
    pub fn shown_on(rows: Kinds) -> impl Iterator<Item = Self> + Clone {
        ALL.iter().copied().filter(move |&measure| measure.is_shown_on(rows))
    }

    /// The measures stored for these rows, in column order.
    pub fn kept_for(rows: Kinds) -> impl Iterator<Item = Self> + Clone {
        STORED.iter().filter(move |column| column.kept.has(rows)).map(|column| column.measure)
    }

    /// The measures that a report on these rows shows only when not zero, with their headings.
    pub fn occasional(rows: Kinds) -> impl Iterator<Item = (Self, &'static str)> {
        Self::kept_for(rows).filter_map(|it| Some((it, TABLE[it as usize].heading?)))
    }

    pub fn is_shown_on(self, rows: Kinds) -> bool {
        TABLE[self as usize].shown.has(rows)
    }

    pub fn is_percentile(self) -> bool {
        matches!(self, Self::P50 | Self::P90 | Self::P99)
    }

    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|measure| measure.name() == name)
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].name
    }

    pub fn is_count(self) -> bool {
        TABLE[self as usize].unit == Unit::Count
    }

    pub fn origin(self) -> Origin {
        TABLE[self as usize].origin
    }

    /// # Panics
    /// If the measure is not stored.
    #[inline(always)]
    pub const fn column(self) -> usize {
        match TABLE[self as usize].origin {
            Origin::Stored { column, .. } => column,
            _ => panic!("the measure is not stored"),
        }
    }

    /// For each column, the position of its measure in a list, if it is there.
    pub const fn places_among(list: &[Self]) -> [Option<usize>; COLUMNS] {
        let (mut places, mut at) = ([None; COLUMNS], 0);
        while at < list.len() {
            places[list[at].column()] = Some(at);
            at += 1;
        }
        places
    }

    /// The matching measure with callees: `x_ttot` for `x_tsub`. Any other measure gives itself.
    pub fn inclusive(self) -> Self {
        Self::named(&self.name().replace("tsub", "ttot")).unwrap_or(self)
    }

    /// The matching measure without callees: `x_tsub` for `x_ttot`.
    pub fn own(self) -> Self {
        Self::named(&self.name().replace("ttot", "tsub")).unwrap_or(self)
    }
}

/// Accepts the measures of function rows and of tags' blocks.
impl FromStr for Measure {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::shown_on(FUNCTIONS.and(BLOCKS));
        known.clone().find(|measure| measure.name() == name).ok_or_else(|| {
            let names = known.map(Self::name).collect::<Vec<_>>().join(", ");
            Error::Usage(format!("unknown measure {name:?}; choose from {names}"))
        })
    }
}

/// A set of stored measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MeasureSet(u64);

impl MeasureSet {
    pub const ALL: Self = Self(u64::MAX >> (64 - COLUMNS));

    pub fn has(self, measure: Measure) -> bool {
        self.0 >> measure.column() & 1 != 0
    }

    pub fn others(self) -> Self {
        Self(Self::ALL.0 & !self.0)
    }

    pub fn without(self, measure: Measure) -> Self {
        Self(self.0 & !(1 << measure.column()))
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    fn iter(self) -> impl Iterator<Item = Measure> {
        STORED.iter().map(|column| column.measure).filter(move |&measure| self.has(measure))
    }
}

impl FromIterator<Measure> for MeasureSet {
    fn from_iter<I: IntoIterator<Item = Measure>>(measures: I) -> Self {
        Self(measures.into_iter().fold(0, |bits, measure| bits | 1 << measure.column()))
    }
}

impl Serialize for MeasureSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.iter().map(Measure::name).collect::<Vec<_>>().serialize(serializer)
    }
}

/// Ignores names that a later release has added, as the row reader ignores their columns.
impl<'de> Deserialize<'de> for MeasureSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = MeasureSet;
            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("an array of the names of measures")
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut names: A) -> Result<MeasureSet, A::Error> {
                let mut found = MeasureSet::default();
                while let Some(name) = names.next_element::<Text>()? {
                    let is_it = |it: &Measure| it.name().as_bytes() == name.as_bytes();
                    found.add(MeasureSet::ALL.iter().filter(is_it).collect());
                }
                Ok(found)
            }
        }
        deserializer.deserialize_seq(Visitor)
    }
}
