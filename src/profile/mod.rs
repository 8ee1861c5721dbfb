//! The immutable result of profiling, and every statistic computed from it.
//!
//! A profile is a set of [`Strand`]s, one for each context and tag. Strands hold plain sums, so
//! merging is addition and filtering is a choice of strands. Function rows, edges, thread rows and
//! call trees are all views computed from them.

pub mod branch;
pub mod canonical;
mod cause;
pub mod command_line;
mod contention;
pub mod diff;
mod figures;
mod function;
mod gaps;
pub mod gate;
pub mod groups;
pub mod histogram;
pub mod idle;
mod light;
pub mod lines;
pub mod logical;
pub mod machinery;
pub mod measure;
mod merge;
mod model;
pub mod naming;
pub mod overhead;
mod owner;
pub mod packages;
mod partial;
pub mod query;
pub mod rows;
mod select;
mod session;
mod shapes;
pub mod sheet;
mod slowest;
mod sparse;
pub mod spot;
mod strand;
mod test_run;
#[cfg(test)]
pub(crate) mod testing;
pub mod timeline;
pub mod totals;
pub mod tree;
pub mod waits;

pub use cause::Cause;
pub use contention::{Blame, Contention, Party, Tally};
pub use figures::Figures;
pub use function::{Function, FunctionId, FunctionKind};
pub use gaps::{Gap, Gaps, Life, Windows};
pub use histogram::Histogram;
pub use measure::{Kinds, Measure, MeasureSet};
pub use merge::Merger;
pub use model::Profile;
pub use owner::{Context, ContextId, ContextKind, FOLDED_CONTEXT, StrandKey, Tag};
pub use partial::{Partial, PartialFunctions};
pub use select::{CodeFilter, Families, Selection};
pub use session::{Lack, Session, SessionId, Source};
pub use slowest::{Slow, Slowest};
pub use sparse::SparseFigures;
pub use spot::Spot;
pub use strand::{Kin, Level, Line, NONE, Nesting, ORIGINS_KEPT, Record, Strand, StrandSum};
pub use totals::Clock;
