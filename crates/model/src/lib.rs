//! The immutable result of profiling, and every statistic computed from it.
//!
//! A profile is a set of [`Partition`]s, one for each context and tag. Partitions hold plain sums, so
//! merging is addition and filtering is a choice of partitions. Function rows, edges, thread rows and
//! call trees are all views computed from them.

mod code;
mod error;
pub mod format;
mod libraries;
mod measures;
pub mod operations;
mod partition;
mod profile;
pub mod session;
mod stats;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod text;
mod transform;

pub(crate) use partition::records::{prune, remap};

pub use code::function::{Function, FunctionId, FunctionKind};
pub use code::stack_trace::{StackTrace, interest};
pub use libraries::{
    DriverCall, End, IdleEffect, IdleState, LIBRARIES, Library, Lookups, MethodTrigger, Protocol,
    RequestKind, Role, Trigger,
};
pub use measures::cause::Cause;
pub use measures::histogram::{Histogram, LAST_BUCKET, LEAST_LONG_NS, Percentiles};
pub use measures::measure::{COLUMNS, Combine, Kinds, Measure, MeasureSet, Origin, STORED};
pub use measures::sparse::SparseValues;
pub use measures::values::Values;
pub use partition::breakdown::{Breakdown, MOST_HELD_PARTS, Part, Scope, TimeKind};
pub use partition::canonical::Canonical;
pub use partition::contention::{Blame, Contention, Participant, Tally};
pub use partition::logical_path::{
    LEAST_STALL_NS, Latency, LogicalPath, LogicalPathKey, Spent, StallKey, Stalls,
};
pub use partition::owner::{
    Context, ContextId, ContextKind, FOLDED_CONTEXT, PartitionKey, SLOW_REQUESTS_CONTEXT, Tag,
};
pub use partition::records::{
    Level, Line, NONE, Nesting, ORIGINS_KEPT, Partition, PartitionSum, Record, Relation,
};
pub use partition::slowest::{Slow, Slowest};
pub use partition::timeline::{Arrow, Dropped, MOST_EVENTS, Timeline, TimelineEvent, TimelineKind};
pub use profile::Profile;
pub use session::gaps::{Gap, Gaps, Period, ProcessInstance, Windows};
pub use session::partial::{Partial, PartialFunctions};
pub use session::record::{MissingMeasures, Session, SessionId, Source};
pub use stats::groups::{Group, GroupKey, Grouping};
pub use stats::operations::OperationRow;
pub use stats::packages::PackageRow;
pub use stats::rows::{Row, Span};
pub use stats::sample_weights::SampleWeights;
pub use transform::logical::StallRow;
pub use transform::merge::Merger;
pub use transform::naming::{Pattern, UNTAGGED};
pub use transform::select::{CodeFilter, RelatedPartitions, Selection};

type FxIndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type FxIndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
pub use error::{Error, Result};
pub use measures::totals::{Clock, Totals, seconds};
pub use stats::lines::{LineRow, add_line};
pub use stats::tree::{CallTree, Disposition, TreeNode, Weight, sum_of_roots};
pub use stats::waits::{Conflict, ranked};
pub use text::Text;
pub use transform::overhead::pair_for_reading;
