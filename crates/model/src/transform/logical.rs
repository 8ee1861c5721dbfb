//! Profiles whose paths are the logical ones, so that every view of paths can show those.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::{
    CallTree, CodeFilter, Figures, Function, FunctionId, FunctionKind, Latency, Level, Measure,
    NONE, Nesting, Profile, Record, Role, Spent, Stalls, Strand,
};

/// In the paths that are made here, [`Record::branch`] only says whether a record is spawned.
const SPAWNED: u32 = 0;

/// Stalls that have the same culprit.
pub struct StallRow {
    pub coroutine: FunctionId,
    /// The function that had most of the step.
    pub culprit: FunctionId,
    /// The innermost function between the two that is not a library's, if any.
    pub own: Option<FunctionId>,
    pub stalls: Stalls,
}

fn as_records(strand: &Strand) -> Vec<Record> {
    let keys = strand.branches.iter().map(|it| it.key);
    keys.map(|it| Record {
        link: it.parent,
        function: it.function,
        branch: if it.is_spawned { SPAWNED } else { NONE },
        ..Record::default()
    })
    .collect()
}

/// Makes a thread's or a job's own function its root, and drops the paths that lead to no work.
fn tidied(mut paths: Vec<Record>, roles: &[Role]) -> Vec<Record> {
    // For each runner of started work, who started that.
    let mut starters: Vec<Option<u32>> = Vec::with_capacity(paths.len());
    for path in &mut paths {
        let above = starters.get(path.link as usize).copied().flatten();
        let role = roles.get(path.function as usize);
        starters.push(
            (path.branch == SPAWNED)
                .then_some(path.link)
                .or(above)
                .filter(|_| role == Some(&Role::Runner)),
        );
        if let Some(starter) = above.filter(|_| role == Some(&Role::None)) {
            (path.link, path.branch) = (starter, SPAWNED);
        }
    }
    let mut is_needed: Vec<_> = paths.iter().map(|path| !path.figures.is_zero()).collect();
    for (at, path) in paths.iter().enumerate().rev() {
        if is_needed[at] && path.link != NONE {
            is_needed[path.link as usize] = true;
        }
    }
    let (mut kept, mut places) = (Vec::new(), Vec::with_capacity(paths.len()));
    for (path, is_needed) in paths.into_iter().zip(is_needed) {
        let link = places.get(path.link as usize).copied().unwrap_or(NONE);
        places.push(kept.len() as u32);
        kept.extend(is_needed.then_some(Record { link, ..path }));
    }
    kept
}

impl Profile {
    fn with_paths(&self, paths_of: impl Fn(&Strand) -> Vec<Record>) -> Result<Self> {
        if !self.has(Measure::AwaitedOwn) {
            let why = "it is from an earlier release or another profiler";
            return Err(Error::Usage(format!("some of the input has no logical paths: {why}")));
        }
        let roles: Vec<_> = self.functions.iter().map(Function::role).collect();
        let mut changed = Self { is_logical: true, ..self.clone() };
        for (_, strand) in &mut changed.strands {
            strand.paths = tidied(paths_of(strand), &roles);
        }
        Ok(changed)
    }

    pub fn as_logical(&self) -> Result<Self> {
        self.with_paths(|strand| {
            let mut paths = as_records(strand);
            let first = paths.len() as u32;
            paths.extend(strand.paths.iter().map(|path| {
                match strand.branches.get(path.branch as usize) {
                    Some(branch) => {
                        Record { link: branch.key.parent, branch: SPAWNED, ..path.clone() }
                    }
                    None => Record { link: path.link.saturating_add(first), ..path.clone() },
                }
            }));
            paths
        })
    }

    /// Its wall time is the latency, and it has no other measure. Awaiting is a frame of its own,
    /// and where the profile is of one tag, so are other tags' blocks.
    pub fn as_latency(&self) -> Result<Self> {
        let (marker, own) = (self.functions.len() as FunctionId, |time| {
            Figures::of([(Measure::WallOwn, time)]).into()
        });
        let lacks_inner_tags = self
            .strands
            .iter()
            .all(|(key, _)| key.tag.is_some() && key.tag == self.strands[0].0.tag);
        let mut is_recorded = vec![false; self.functions.len()];
        for (_, record) in self.strands.iter().flat_map(|(_, strand)| strand.calls()) {
            is_recorded[record.function as usize] |= !record.figures.is_zero();
        }
        let mut latency = self.with_paths(|strand| {
            let (mut paths, mut is_lead_in) = (as_records(strand), Vec::new());
            for (link, branch) in (0..).zip(&strand.branches) {
                // The callers that only lead to a tag's work are left out.
                let is_first = is_lead_in.get(branch.key.parent as usize) != Some(&false);
                let is_idle = branch.latency == Latency::default();
                is_lead_in.push(is_first && is_idle && !is_recorded[branch.key.function as usize]);
                if is_first {
                    paths[link as usize].link = NONE;
                }
                paths[link as usize].figures = own(branch.latency[Spent::OnStack]);
                let in_tag = branch.latency[Spent::InTag] * u64::from(lacks_inner_tags);
                for (function, time) in (marker..).zip([in_tag, branch.latency[Spent::Awaiting]]) {
                    paths.push(Record { link, function, figures: own(time), ..Record::default() });
                }
            }
            paths
        })?;
        for (kind, name) in
            [(FunctionKind::InnerTag, "[inner tag]"), (FunctionKind::Awaiting, "[await]")]
        {
            latency.functions.push(Function { kind, qualname: name.into(), ..Function::default() });
        }
        for session in &mut latency.sessions {
            session.measures = Some([Measure::OnStack, Measure::WallOwn].into_iter().collect());
        }
        for at in 0..latency.strands.len() {
            latency.strands[at].1 = strand_of(&CallTree::of(&latency, [&latency.strands[at]]));
        }
        latency.strands.retain(|(_, strand)| !strand.paths.is_empty());
        Ok(latency)
    }

    /// Each call's caller becomes the nearest that the filter allows. It has edges, and no paths.
    pub fn with_callers_among(&self, filter: &CodeFilter) -> Self {
        let is_allowed: Vec<_> = self.functions.iter().map(|it| filter.allows(it)).collect();
        let mut changed = self.clone();
        for (_, strand) in &mut changed.strands {
            // For each path, its innermost function that is allowed.
            let mut nearest: Vec<(FunctionId, bool)> = Vec::with_capacity(strand.paths.len());
            for mut path in std::mem::take(&mut strand.paths) {
                let (link, is_direct) =
                    nearest.get(path.link as usize).copied().unwrap_or((NONE, true));
                nearest.push(if is_allowed[path.function as usize] {
                    (path.function, true)
                } else {
                    (link, false)
                });
                if !is_direct {
                    path.nesting.edge = path.nesting.function;
                }
                strand.edges.push(Record { link, ..path });
            }
        }
        changed
    }

    /// Longest first.
    pub fn stalls(&self) -> Vec<StallRow> {
        let mut sums: IndexMap<_, Stalls> = IndexMap::new();
        for (_, Strand { branches, stalls, .. }) in &self.strands {
            for (&(branch, coroutine), stalls) in stalls {
                let culprit = branches[branch as usize].key;
                let outwards = std::iter::successors(Some(culprit), |it| {
                    Some(branches.get(it.parent as usize).filter(|_| it.function != coroutine)?.key)
                });
                let own =
                    outwards.map(|it| it.function).find(|&it| !self.function(it).is_library());
                sums.entry((coroutine, culprit.function, own)).or_default().add(stalls);
            }
        }
        sums.sort_by(|_, a, _, b| b.longest.cmp(&a.longest));
        let row =
            |((coroutine, culprit, own), stalls)| StallRow { coroutine, culprit, own, stalls };
        sums.into_iter().map(row).collect()
    }
}

/// With totals that rows of functions can be summed from.
fn strand_of(tree: &CallTree) -> Strand {
    let (mut stack, mut open) = (Vec::new(), FxHashMap::<FunctionId, u32>::default());
    let mut strand = Strand::default();
    for node in &tree.nodes {
        stack
            .drain(node.depth as usize..)
            .for_each(|function| *open.entry(function).or_default() -= 1);
        stack.push(node.function);
        let count = open.entry(node.function).and_modify(|count| *count += 1).or_insert(1);
        let level = if *count > 1 { Level::Recursive } else { Level::Outermost };
        let figure = |measure| (measure, node.totals[measure].try_into().unwrap_or(u64::MAX));
        let figures = Figures::of([Measure::OnStack, Measure::WallOwn].map(figure));
        strand.figures[Measure::OnStack] =
            strand.figures[Measure::OnStack].saturating_add(figures[Measure::WallOwn]);
        strand.paths.push(Record {
            link: node.parent,
            function: node.function,
            branch: if node.is_spawned { SPAWNED } else { NONE },
            nesting: Nesting::default().map(|_| level),
            figures: figures.into(),
        });
    }
    strand
}
