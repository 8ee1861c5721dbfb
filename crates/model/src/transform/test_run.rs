//! The work of one test: everything that ran meanwhile, on any thread, less the test runner's own.

use crate::error::Result;
use crate::text::Text;
use crate::{
    Function, Kin, Latency, Level, Measure, NONE, Partition, PartitionKey, Profile, Record,
    SparseValues, Spent, Tag,
};

/// pytest, and what it reports and distributes with.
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
/// The last names of pytest's functions that run a test, a fixture or a fixture's finalizers.
const TEST_CALLERS: [&str; 3] = ["runtest", "call_fixture_func", "finish"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Runner,
    /// The user's code, a plugin's, or any other installed package's. All that it calls is the test's.
    Tests,
    /// The standard library's, whose work is that of whoever called it.
    Library,
}

impl Profile {
    /// The tag is put on afterwards, since a test that profiles would see a real one.
    /// `file` is the test's own, which may be installed like a library's.
    pub fn of_test(&self, tag: &Tag, file: &Text) -> Result<Self> {
        let owner = |function: &Function| match RUNNERS.contains(&&*function.package()) {
            true if TEST_CALLERS.contains(&&*function.name().after_last(".").to_unicode()) => {
                Owner::Tests
            }
            true => Owner::Runner,
            false
                if function.is_library() && !function.is_installed() && function.file != *file =>
            {
                Owner::Library
            }
            false => Owner::Tests,
        };
        let owners: Vec<_> = self.functions.iter().map(owner).collect();
        let is_runners = |function: u32| owners[function as usize] == Owner::Runner;
        let runner_calls = |partition: &Partition| {
            partition.calls().filter(|it| is_runners(it.1.function)).count()
        };
        let main = self.partitions.iter().max_by_key(|it| runner_calls(&it.1)).map(|it| &it.0);
        let on_main =
            self.partitions.iter().filter(|it| Some(it.0.context) == main.map(|it| it.context));
        let elapsed: u64 = on_main.map(|it| it.1.values[Measure::OnStack]).sum();
        let partitions = self.partitions.iter().filter_map(|(key, partition)| {
            let (is_main, mut partition) = (Some(key) == main, partition.clone());
            partition.drop_runner(&owners);
            partition.join_tags(is_main.then_some(elapsed));
            let key = PartitionKey { tag: Some(tag.clone()), ..key.clone() };
            let has_work = partition.calls().any(|(_, it)| !is_runners(it.function));
            (is_main || has_work).then_some((key, partition))
        });
        self.with_partitions(partitions.collect())
    }
}

/// For each node of a tree, given by parent and owner: whether it is the test's work.
fn are_tests(nodes: impl Iterator<Item = (u32, Owner)>) -> Vec<bool> {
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

/// Each node's new index, once only those that are needed, and their callers, are kept.
fn renumbered(parents: &[u32], mut is_needed: Vec<bool>) -> Vec<u32> {
    for (at, &parent) in parents.iter().enumerate().rev().filter(|it| *it.1 != NONE) {
        is_needed[parent as usize] |= is_needed[at];
    }
    let mut next = 0..;
    is_needed.into_iter().map(|it| if it { next.next().unwrap_or(NONE) } else { NONE }).collect()
}

impl Partition {
    /// A runner has hundreds of paths of its own for each test. Those that lead to the test's stay, empty.
    fn drop_runner(&mut self, owners: &[Owner]) {
        let owner = |function: u32| owners[function as usize];
        let moved =
            |places: &[u32], index: u32| places.get(index as usize).copied().unwrap_or(NONE);

        let is_tests = are_tests(self.paths.iter().map(|it| (it.link, owner(it.function))));
        let places =
            renumbered(&self.paths.iter().map(|it| it.link).collect::<Vec<_>>(), is_tests.clone());
        let paths = std::mem::take(&mut self.paths).into_iter().zip(is_tests).zip(&places);
        for ((path, is_tests), _) in paths.filter(|it| *it.1 != NONE) {
            let values = if is_tests { path.values.clone() } else { SparseValues::default() };
            self.paths.push(Record { link: moved(&places, path.link), values, ..path });
        }
        let called: rustc_hash::FxHashSet<_> = self.calls().map(|(_, it)| it.function).collect();
        self.durations.retain(|function, _| called.contains(function));

        let mut is_needed =
            are_tests(self.logical_paths.iter().map(|it| (it.key.parent, owner(it.key.function))));
        for (logical, _) in self.logical_paths.iter_mut().zip(&is_needed).filter(|it| !it.1) {
            logical.latency = Latency::default();
        }
        let used = self.paths.iter().map(|it| it.logical).chain(self.stalls.keys().map(|it| it.0));
        used.filter(|&it| it != NONE).for_each(|it| is_needed[it as usize] = true);
        let places = renumbered(
            &self.logical_paths.iter().map(|it| it.key.parent).collect::<Vec<_>>(),
            is_needed,
        );
        let mut each = places.iter();
        self.logical_paths.retain(|_| each.next() != Some(&NONE));
        self.logical_paths.iter_mut().for_each(|it| it.key.parent = moved(&places, it.key.parent));
        self.paths.iter_mut().for_each(|it| it.logical = moved(&places, it.logical));
        self.change_stalls(|(logical, coroutine)| (moved(&places, logical), coroutine));
    }

    /// Prepares it to be added to its context's other partitions. One of them has the test as a block.
    fn join_tags(&mut self, elapsed: Option<u64>) {
        for record in self.paths.iter_mut().chain(&mut self.edges) {
            record.nesting = record.nesting.map(|level| match level {
                Level::InOtherPartition(Kin { context: true, .. }) => Level::Recursive,
                Level::InOtherPartition(kin) => Level::InOtherPartition(Kin { tag: true, ..kin }),
                level => level,
            });
        }
        self.logical_paths.iter_mut().for_each(|it| it.latency.0[Spent::InTag as usize] = 0);
        (self.block_durations, self.slowest) = Default::default();
        self.values[Measure::Blocks] = elapsed.is_some().into();
        self.values[Measure::Elapsed] = elapsed.unwrap_or(0);
        self.values[Measure::MaxBlock] = elapsed.unwrap_or(0);
        elapsed.inspect(|&it| self.block_durations.note(it));
    }
}
