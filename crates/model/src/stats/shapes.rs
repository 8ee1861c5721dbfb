//! Other shapes of the call tree: beneath one function, of imports, and with libraries folded.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::{
    CallTree, Disposition, Function, FunctionId, Measure, NONE, Pattern, Profile, Totals, TreeNode,
    remap,
};

/// A library function keeps its own node if it has over a fifth of its run's time and 1% of all time.
const PART_OF_RUN: u128 = 5;
const PART_OF_WHOLE: u128 = 100;

impl CallTree {
    /// For each node, whether it or any caller passes the test.
    fn beneath(&self, test: impl Fn(&TreeNode) -> bool) -> Vec<bool> {
        let mut found: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            found.push(found.get(node.parent as usize) == Some(&true) || test(node));
        }
        found
    }

    fn with_fates(&self, fates: impl IntoIterator<Item = Disposition>) -> Self {
        let mut fates = fates.into_iter();
        self.rebuild(|_, _| fates.next().unwrap_or(Disposition::Splice))
    }

    /// The calls of the matching functions become the roots, summed over all of their callers.
    pub fn focused(mut self, profile: &Profile, pattern: &Pattern) -> Self {
        let matches: Vec<_> =
            profile.functions.iter().map(|it| pattern.names_function(it)).collect();
        let inside = self.beneath(|node| matches[node.function as usize]);
        for node in &mut self.nodes {
            node.is_spawned &= inside.get(node.parent as usize) == Some(&true);
        }
        let fate = |(node, is_inside): (&TreeNode, bool)| {
            if is_inside { Disposition::Keep(node.function) } else { Disposition::Splice }
        };
        self.with_fates(self.nodes.iter().zip(inside).map(fate))
    }

    /// Modules under whatever imported them, with no time but that of importing.
    pub fn of_imports(mut self, profile: &Profile) -> Self {
        let function = |node: &TreeNode| profile.function(node.function);
        let importing = self.beneath(|node| function(node).is_importer());
        // For each node, whether its callees lead to an import, and whether one of those is kept as the
        // importer.
        let mut below = vec![[false; 2]; self.nodes.len()];
        let mut fates = Vec::with_capacity(self.nodes.len());
        let is_users: Vec<_> =
            profile.functions.iter().map(|it| it.is_python() && !it.is_library()).collect();
        let has_own_caller = self.beneath(|node| is_users[node.function as usize]);
        for (at, node) in self.nodes.iter_mut().enumerate().rev() {
            let [leads_to_import, is_named] = below[at];
            let is_kept = match importing[at] {
                true => function(node).is_module() && !function(node).is_from_string(),
                false if has_own_caller[at] => leads_to_import && is_users[node.function as usize],
                false => leads_to_import && !is_named && function(node).package() != "importlib",
            };
            if node.parent != NONE && (leads_to_import || importing[at]) {
                below[node.parent as usize] = [true, !importing[at] && (is_kept || is_named)];
            }
            if !importing[at] {
                node.totals = Totals::lacking(node.totals.absent);
            }
            fates.push(if is_kept {
                Disposition::Keep(node.function)
            } else {
                Disposition::Splice
            });
        }
        self.with_fates(fates.into_iter().rev())
    }

    /// Replaces each run of consecutive library frames with one node, such as `[json]`. Functions with much of
    /// the run's time are kept. The new nodes' functions are appended to `functions`.
    pub fn folded(&self, functions: &mut Vec<Function>) -> Self {
        let is_library: Vec<_> =
            functions.iter().map(|it| it.is_code() && it.is_library()).collect();
        // For each node, the first node of its run of library frames, or `NONE`.
        let mut entries: Vec<u32> = Vec::with_capacity(self.nodes.len());
        let mut times: FxHashMap<(u32, FunctionId), u128> = FxHashMap::default();
        let mut is_long = vec![false; self.nodes.len()];
        for (at, node) in (0..).zip(&self.nodes) {
            let above = remap(&entries, node.parent);
            let entry = match is_library[node.function as usize] {
                true if above != NONE && !node.is_spawned => above,
                true => at,
                false => NONE,
            };
            entries.push(entry);
            // Awaiting is drawn as a callee, but is the time of the function that awaits.
            let (run, owner) = match functions[node.function as usize].is_code() || above == NONE {
                true => (entry, node.function),
                false => (above, self.nodes[node.parent as usize].function),
            };
            let time = node.totals[Measure::WallOwn] + node.totals[Measure::AwaitedOwn];
            *times.entry((run, owner)).or_default() += time;
            *times.entry((run, NONE)).or_default() += time;
            if entry != NONE && entry != at {
                is_long[entry as usize] = true;
            }
        }
        let whole: u128 = self.nodes.iter().map(|it| it.totals[Measure::WallOwn]).sum();
        let (first, mut packages) = (functions.len(), IndexSet::new());
        let fate = |(at, node): (usize, &TreeNode)| {
            let entry = entries[at];
            let threshold = || (times[&(entry, NONE)] / PART_OF_RUN).max(whole / PART_OF_WHOLE);
            let is_alone = entry as usize == at && !is_long[at];
            if entry == NONE || is_alone || times[&(entry, node.function)] > threshold() {
                Disposition::Keep(node.function)
            } else if entry as usize == at {
                let title = functions[node.function as usize].package_title();
                Disposition::Keep((first + packages.insert_full(title).0) as FunctionId)
            } else {
                Disposition::Splice
            }
        };
        let tree = self.with_fates(self.nodes.iter().enumerate().map(fate));
        functions.extend(packages.iter().map(|title| Function::overflow(title)));
        tree
    }
}
