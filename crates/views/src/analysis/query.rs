//! The questions that `yrs show` asks, answered as rows. Text and JSON both start from here.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use yrs_model::{
    CallTree, CodeFilter, Disposition, Error, Function, FunctionId, Group, Grouping, Kinds,
    LEAST_STALL_NS, Measure, OperationRow, PackageRow, Pattern, Profile, Result, Row, StallRow,
};

use super::sheet::{Rows, Sheet};
use crate::shell::Inputs;
use crate::usage;

#[derive(Clone, Debug, Default)]
pub enum View {
    /// Findings, threads and functions, then instances and lines if there are any.
    #[default]
    Summary,
    Findings,
    /// Where the elapsed time of a tag or a script went.
    Breakdown,
    Functions,
    Operations,
    Instances,
    Lines,
    Groups(Grouping),
    Packages,
    Tree,
    Imports,
    /// The logical tree by elapsed time, along the critical path.
    Latency,
    /// Threads and functions by their causes of waiting, and who made them wait.
    Waits,
    /// The N slowest tagged blocks, each with its call tree.
    Slowest(usize),
    Callers(String),
    Callees(String),
    /// Coroutines with a step of at least this many nanoseconds.
    Blocking(u128),
}

impl View {
    /// Whether the view shows real elapsed time, from which the profiler's overhead is not subtracted.
    pub fn is_of_elapsed_time(&self) -> bool {
        matches!(self, Self::Latency | Self::Operations | Self::Slowest(_) | Self::Blocking(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub view: View,
    pub filter: CodeFilter,
    pub sort: Option<Sort>,
    /// The row limit. Zero shows every row, and `None` uses the view's default.
    pub top: Option<usize>,
    /// Whether the text omits the notes on the profile's gaps, because the caller reports them.
    pub omits_gaps: bool,
    /// Whether the text omits all notes, because another table follows and will carry them.
    pub omits_notes: bool,
    /// Whether the text leaves out all advice on commands, as in a notebook.
    pub omits_commands: bool,
    /// Whether spawned tasks, jobs and threads are shown under the call that started them.
    pub is_logical: bool,
    /// The functions that a tree starts from.
    pub focus: Option<Pattern>,
    /// Whether the text of a tree has runs of library frames folded.
    pub folds: bool,
    /// Whether the text leaves the profiler's own cost in.
    pub is_raw: bool,
    /// The arguments of `yrs show` that load this profile again, if it came from files.
    pub inputs: Option<Inputs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Name,
    Largest(Measure),
}

impl Query {
    /// Refuses an order that the view cannot have.
    pub fn check(&self, profile: &Profile) -> Result<()> {
        if let Some(Sort::Largest(measure)) = self.sort {
            profile.require_somewhere(measure)?;
        }
        let is_tree = matches!(self.view, View::Tree | View::Latency | View::Imports);
        if self.focus.is_some() && !is_tree {
            return Err(usage("--focus is for --tree, --latency and --imports"));
        }
        let (kind, rows) = match self.view {
            View::Groups(Grouping::Tag) => (Kinds::TAGS, "tags"),
            View::Groups(_) => (Kinds::THREADS, "threads and processes"),
            View::Waits => (Kinds::THREADS, "waits"),
            View::Tree | View::Imports => (Kinds::PATHS, "call paths"),
            _ => (Kinds::FUNCTIONS, "functions"),
        };
        match (&self.view, self.sort) {
            (View::Findings, Some(_)) => Err(usage("findings have one order; use --top")),
            (View::Breakdown, Some(_)) => Err(usage("the breakdown has one order; use --top")),
            (View::Latency, Some(_)) => Err(usage("latency has one order; use --top")),
            (View::Lines, Some(_)) => Err(usage("lines keep the order of their source; use --top")),
            (View::Operations, Some(Sort::Largest(it)))
                if !OperationRow::MEASURES.contains(&it.inclusive()) =>
            {
                Err(usage("operations sort by name, calls, total, p50, p99 or tmax"))
            }
            (View::Packages, Some(Sort::Largest(it))) if !PackageRow::has(it) => {
                Err(usage("packages sort by name, calls, total or an own time"))
            }
            (_, Some(Sort::Largest(it))) if !it.inclusive().is_shown_on(kind) => {
                Err(usage(format!("{rows} have no {} to sort by", it.name())))
            }
            _ => Ok(()),
        }
    }

    /// The profile that the view's rows come from.
    pub fn source(&self, profile: &Arc<Profile>) -> Result<Arc<Profile>> {
        let source = match self.view {
            View::Latency => profile.as_latency()?.into(),
            View::Tree | View::Callers(_) | View::Callees(_) if self.is_logical => {
                profile.as_logical()?.into()
            }
            _ if self.is_logical => {
                return Err(usage("--logical is for --tree, --callers and --callees"));
            }
            _ => profile.clone(),
        };
        let skips_callers = matches!(self.view, View::Callers(_)) && self.filter.mine;
        Ok(if skips_callers { source.with_callers_among(&self.filter).into() } else { source })
    }

    /// The sort order. Most views default to own time, which shows where the time went.
    pub fn order(&self, profile: &Profile) -> Sort {
        use Measure::*;
        let (total, own) =
            if profile.has(WallTotal) { (WallTotal, WallOwn) } else { (CpuTotal, CpuOwn) };
        self.sort.unwrap_or(Sort::Largest(match self.view {
            View::Blocking(_) => MaxStep,
            View::Waits => WaitOwn,
            View::Callers(_) | View::Callees(_) => total,
            _ => own,
        }))
    }

    fn arranged(&self, profile: &Profile, mut rows: Vec<Row>) -> Vec<Row> {
        rows.retain(|row| self.filter.allows(profile.function(row.function)));
        match self.order(profile) {
            Sort::Name => rows.sort_by_cached_key(|row| profile.function(row.function).title()),
            Sort::Largest(measure) => profile.sort_rows(&mut rows, measure),
        }
        rows
    }

    pub fn functions(&self, profile: &Arc<Profile>) -> Result<Sheet> {
        let mut rows = profile.function_rows();
        if let View::Blocking(least) = self.view {
            let lacks_steps = profile.sessions.iter().all(|it| it.absent().has(Measure::MaxStep));
            if lacks_steps && !profile.sessions.is_empty() {
                return Err(usage("pstats and ystat files do not record coroutine steps"));
            }
            rows.retain(|row| row.totals[Measure::MaxStep] >= least.max(1));
        }
        Ok(Sheet::new(profile, Rows::Functions(self.arranged(profile, rows))))
    }

    /// The `Blocking` view's stalls. `None` under `--sort`, or if the profile kept none as short as asked.
    pub fn stalls(&self, profile: &Profile) -> Option<Vec<StallRow>> {
        let View::Blocking(least) = self.view else { return None };
        let allows = |id| self.filter.allows(profile.function(id));
        let is_wanted = |it: &StallRow| {
            u128::from(it.stalls.longest) >= least
                && [it.coroutine, it.culprit].into_iter().chain(it.own).any(allows)
        };
        let are_kept = profile.has(Measure::AwaitedOwn)
            && least >= LEAST_STALL_NS.into()
            && self.sort.is_none();
        are_kept.then(|| profile.stalls().into_iter().filter(is_wanted).collect())
    }

    /// The filter chooses by the caller.
    pub fn operations(&self, profile: &Profile) -> Vec<OperationRow> {
        let mut rows = profile.operation_rows();
        let is_allowed = |id: FunctionId| {
            profile.functions.get(id as usize).is_some_and(|it| self.filter.allows(it))
        };
        rows.retain(|it| self.filter.is_everything() || is_allowed(it.caller));
        match self.sort {
            Some(Sort::Name) => rows.sort_by_key(|it| &profile.function(it.function).qualname),
            Some(Sort::Largest(by)) => {
                rows.sort_by_key(|it| Reverse(it.totals.get(by.inclusive(), profile.clock)))
            }
            None => {}
        }
        rows
    }

    pub fn instances(&self, profile: &Arc<Profile>) -> Sheet {
        Sheet::new(profile, Rows::Instances(self.arranged(profile, profile.instance_rows())))
    }

    pub fn lines(&self, profile: &Arc<Profile>) -> Sheet {
        let mut rows = profile.line_rows();
        rows.retain(|row| self.filter.allows(profile.function(row.function)));
        if let (View::Lines, Some(top @ 1..)) = (&self.view, self.top) {
            let time = |at: usize| rows[at].totals.get(Measure::WallTotal, profile.clock);
            let mut order: Vec<usize> = (0..rows.len()).collect();
            order.sort_by_key(|&at| Reverse(time(at)));
            order.truncate(top);
            order.sort_unstable();
            rows = order.into_iter().map(|at| rows[at].clone()).collect();
        }
        Sheet::new(profile, Rows::Lines(rows))
    }

    pub fn groups(&self, profile: &Arc<Profile>, grouping: Grouping) -> Sheet {
        Sheet::new(profile, Rows::Groups(self.group_rows(profile, grouping)))
    }

    pub fn group_rows(&self, profile: &Profile, grouping: Grouping) -> Vec<Group> {
        let mut groups =
            if grouping == Grouping::Tag { profile.tag_rows() } else { profile.groups(grouping) };
        match self.sort {
            Some(Sort::Name) => groups.sort_by_cached_key(|group| profile.group_title(&group.key)),
            Some(Sort::Largest(measure)) => {
                // Threads and tags have no callees to leave out.
                let measure = measure.inclusive();
                groups.sort_by_key(|group| Reverse(group.totals.get(measure, profile.clock)));
            }
            None => {}
        }
        groups
    }

    pub fn packages(&self, profile: &Profile) -> Vec<PackageRow> {
        let mut rows = profile.package_rows(&self.filter);
        match self.sort {
            Some(Sort::Name) => rows.sort_by(|a, b| a.name.cmp(&b.name)),
            Some(Sort::Largest(Measure::WallTotal)) => rows.sort_by_key(|it| Reverse(it.total)),
            Some(Sort::Largest(by)) => {
                rows.sort_by_key(|it| Reverse(it.totals.get(by, profile.clock)))
            }
            None => {}
        }
        rows
    }

    /// Functions that the filter hides give their own time to the nearest caller that is shown.
    fn shaped(&self, profile: &Profile) -> Result<CallTree> {
        let mut tree = profile.call_tree()?;
        if let View::Imports = self.view {
            tree = tree.of_imports(profile);
        }
        if let Some(pattern) = &self.focus {
            tree = tree.focused(profile, pattern);
            if tree.nodes.is_empty() {
                return Err(no_match(profile, pattern));
            }
        }
        if !self.filter.is_everything() {
            let shown: Vec<_> = profile.functions.iter().map(|f| self.filter.allows(f)).collect();
            let fate =
                |id| if shown[id as usize] { Disposition::Keep(id) } else { Disposition::Splice };
            tree = tree.rebuild(|node, _| fate(node.function));
        }
        Ok(tree)
    }

    fn sorted(&self, profile: &Arc<Profile>, tree: CallTree) -> Sheet {
        let tree = match self.sort {
            Some(Sort::Name) => tree.sorted_by(|it| Reverse(profile.function(it.function).title())),
            Some(Sort::Largest(by)) => {
                tree.sorted_by(|it| it.totals.get(by.inclusive(), profile.clock))
            }
            None => tree,
        };
        Sheet::new(profile, Rows::Paths(tree.nodes))
    }

    pub fn tree(&self, profile: &Arc<Profile>) -> Result<Sheet> {
        Ok(self.sorted(profile, self.shaped(profile)?))
    }

    /// The tree for text, with library frames folded. The sheet's profile may then hold only functions.
    pub fn folded_tree(&self, profile: &Arc<Profile>) -> Result<Sheet> {
        let tree = self.shaped(profile)?;
        let is_users = |id| profile.function(id).is_code() && !profile.function(id).is_library();
        // Do not fold if the profile has no user code, or if the focus is on a library function.
        let is_about_users = match self.focus {
            Some(_) => tree.nodes.iter().filter(|it| it.depth == 0).all(|it| is_users(it.function)),
            None => (0..profile.functions.len() as FunctionId).any(is_users),
        };
        let can_fold = self.filter.is_everything() && !matches!(self.view, View::Imports);
        if !(self.folds && is_about_users && can_fold) {
            return Ok(self.sorted(profile, tree));
        }
        let mut functions = profile.functions.clone();
        let tree = tree.folded(&mut functions);
        let names_only = Profile { functions, clock: profile.clock, ..Profile::default() };
        Ok(self.sorted(&names_only.into(), tree))
    }

    /// For each function that `name` matches, its callers or its callees, with the edges' values.
    pub fn neighbours(&self, profile: &Arc<Profile>, name: &str) -> Result<Vec<(Function, Sheet)>> {
        let (pattern, whole) = (Pattern::new(name), profile.whole_functions());
        let mut matches = vec![false; whole.len()];
        for (function, &id) in profile.functions.iter().zip(&whole) {
            matches[id as usize] |= pattern.names_function(function);
        }
        let subjects = profile.function_rows().into_iter().map(|row| row.function);
        let mut by_subject: IndexMap<_, _> =
            subjects.filter(|&id| matches[id as usize]).map(|id| (id, Vec::new())).collect();
        if by_subject.is_empty() {
            return Err(no_match(profile, &pattern));
        }
        for mut edge in profile.edge_rows() {
            if let View::Callers(_) = self.view {
                std::mem::swap(&mut edge.caller, &mut edge.function);
            }
            by_subject.entry(edge.caller).and_modify(|edges| edges.push(edge));
        }
        let sheet = |edges| Sheet::new(profile, Rows::Functions(self.arranged(profile, edges)));
        let entry = |(id, edges)| (profile.function(id).without_instance(), sheet(edges));
        Ok(by_subject.into_iter().map(entry).collect())
    }

    /// How many rows to show, given the view's default.
    pub fn limit(&self, default: usize) -> usize {
        match self.top {
            Some(0) => usize::MAX,
            top => top.unwrap_or(default),
        }
    }
}

fn no_match(profile: &Profile, pattern: &Pattern) -> Error {
    let name = pattern.text();
    usage(match profile.partial_functions().iter().any(|it| pattern.names_function(&it)) {
        true => format!("light mode had switched off {name:?}, so none of these calls is known"),
        false => format!("no function in the profile matches {name:?}"),
    })
}
