//! The work of one test: everything that ran meanwhile, on any thread, less the test runner's own.

use crate::{
    Function, Latency, Level, Measure, NONE, Part, Partition, PartitionKey, Profile, Relation,
    Result, Scope, SparseValues, Spent, Tag, Text, prune, remap,
};

/// pytest, and the packages that it uses to report and to distribute tests.
const RUNNERS: [&str; 9] = [
    "_pytest",
    "_yappi_rs_pytest",
    "execnet",
    "pluggy",
    "py",
    "pygments",
    "pytest_forked",
    "pytest_timeout",
    "xdist",
];
/// The unqualified names of pytest's functions that run a test, a fixture or a fixture's finalizers.
const TEST_CALLERS: [&str; 3] = ["runtest", "call_fixture_func", "finish"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Runner,
    /// The user's code, a plugin or any other installed package. Everything that it calls is test work.
    Tests,
    /// The standard library, whose work belongs to its caller.
    Library,
}

fn owner_of(function: &Function, test_file: &Text) -> Owner {
    if RUNNERS.contains(&&*function.package()) {
        let calls_tests = TEST_CALLERS.contains(&&*function.name().after_last(".").to_unicode());
        return if calls_tests { Owner::Tests } else { Owner::Runner };
    }
    let is_standard = function.is_library() && !function.is_installed() || function.is_operation();
    if is_standard && function.file != *test_file { Owner::Library } else { Owner::Tests }
}

impl Profile {
    /// One test's profile. `tag` is applied afterwards, since a test that itself profiles would see a real tag.
    /// `file` is the test's file, which may be installed like a library's.
    pub fn of_test(&self, tag: &Tag, file: &Text) -> Result<Self> {
        let owners: Vec<_> = self.functions.iter().map(|it| owner_of(it, file)).collect();
        let is_runners = |function: u32| owners[function as usize] == Owner::Runner;
        let runner_calls =
            |it: &Partition| it.calls().filter(|it| is_runners(it.1.function)).count();
        let main = self.partitions.iter().max_by_key(|it| runner_calls(&it.1)).map(|it| &it.0);
        let on_main =
            self.partitions.iter().filter(|it| Some(it.0.context) == main.map(|it| it.context));
        let elapsed: u64 = on_main.map(|it| it.1.values[Measure::OnStack]).sum();
        let partitions = self.partitions.iter().filter_map(|(key, partition)| {
            let (is_main, mut partition) = (Some(key) == main, partition.clone());
            partition.drop_runner(&owners);
            partition.join_tags(is_main.then_some(elapsed));
            partition.make_test_a_block(Some(key.context) == main.map(|it| it.context));
            let key = PartitionKey { tag: Some(tag.clone()), ..key.clone() };
            let has_work = partition.calls().any(|(_, it)| !is_runners(it.function));
            (is_main || has_work).then_some((key, partition))
        });
        self.with_partitions(partitions.collect())
    }
}

/// For each node of a tree, given by parent and owner: whether it is the test's work.
fn mark_test_work(nodes: impl Iterator<Item = (u32, Owner)>) -> Vec<bool> {
    // `None` until a caller has decided. A thread that runs only a library's code is kept.
    let mut found: Vec<Option<bool>> = Vec::new();
    for (parent, owner) in nodes {
        found.push(match (found.get(parent as usize).copied().flatten(), owner) {
            (Some(true), _) | (_, Owner::Tests) => Some(true),
            (_, Owner::Runner) => Some(false),
            (above, Owner::Library) => above,
        });
    }
    found.into_iter().map(|it| it != Some(false)).collect()
}

impl Partition {
    /// Drops the runner's hundreds of paths for each test. Paths that lead to test work stay, with no values.
    fn drop_runner(&mut self, owners: &[Owner]) {
        let owner = |function: u32| owners[function as usize];

        let is_tests = mark_test_work(self.paths.iter().map(|it| (it.link, owner(it.function))));
        for (path, _) in self.paths.iter_mut().zip(&is_tests).filter(|it| !it.1) {
            path.values = SparseValues::default();
        }
        prune(&mut self.paths, is_tests, |path| &mut path.link);
        let called: rustc_hash::FxHashSet<_> = self.calls().map(|(_, it)| it.function).collect();
        self.durations.retain(|function, _| called.contains(function));

        let nodes = self.logical_paths.iter().map(|it| (it.key.parent, owner(it.key.function)));
        let mut is_needed = mark_test_work(nodes);
        for (logical, _) in self.logical_paths.iter_mut().zip(&is_needed).filter(|it| !it.1) {
            logical.latency = Latency::default();
        }
        let is_tests = |logical: u32| is_needed.get(logical as usize) == Some(&true);
        self.breakdown.change(|part| match is_tests(part.logical) {
            true => Some(part),
            false => Some(Part { logical: NONE, line: 0, ..part }),
        });
        let used = self.paths.iter().map(|it| it.logical).chain(self.stalls.keys().map(|it| it.0));
        let used = used.chain(self.operations.keys().map(|it| it.logical));
        for logical in used.filter(|&it| it != NONE) {
            is_needed[logical as usize] = true;
        }
        let places = prune(&mut self.logical_paths, is_needed, |it| &mut it.key.parent);
        for path in &mut self.paths {
            path.logical = remap(&places, path.logical);
        }
        self.move_logical_paths(&places);
    }

    /// The test's critical path is its thread's, which includes any blocks that the test entered.
    fn make_test_a_block(&mut self, is_on_its_thread: bool) {
        self.breakdown.change(|part| match part.scope {
            Scope::Thread if is_on_its_thread => {
                Some(Part { scope: Scope::Block, is_in_inner_tag: false, ..part })
            }
            Scope::Block => None,
            _ => Some(part),
        });
    }

    /// Prepares the partition to be added to its context's others. One gets `elapsed`: the test as a block.
    fn join_tags(&mut self, elapsed: Option<u64>) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.nesting = record.nesting.map(|level| match level {
                Level::InOtherPartition(Relation::Context | Relation::Both) => Level::Recursive,
                Level::InOtherPartition(_) => Level::InOtherPartition(Relation::Tag),
                level => level,
            });
        }
        for logical in &mut self.logical_paths {
            logical.latency.0[Spent::InTag as usize] = 0;
        }
        (self.block_durations, self.slowest) = Default::default();
        self.values[Measure::Blocks] = elapsed.is_some().into();
        self.values[Measure::Elapsed] = elapsed.unwrap_or(0);
        self.values[Measure::MaxBlock] = elapsed.unwrap_or(0);
        if let Some(elapsed) = elapsed {
            self.block_durations.note(elapsed);
        }
    }
}
