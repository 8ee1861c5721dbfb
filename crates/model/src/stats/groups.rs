//! Time per thread, thread name, tag or process.

use std::cmp::Reverse;
use std::str::FromStr;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use crate::{
    CodeFilter, Error, FunctionId, FxIndexMap, Histogram, Level, Measure, Partial, Partition,
    PartitionKey, Profile, Role, Slow, Slowest, Span, Spent, Tag, Text, Totals, UNTAGGED,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Thread,
    ThreadName,
    Tag,
    Process,
}

impl FromStr for Grouping {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "thread" => Ok(Self::Thread),
            "thread-name" => Ok(Self::ThreadName),
            "tag" => Ok(Self::Tag),
            "process" => Ok(Self::Process),
            _ => Err(Error::Usage(format!("cannot group by {name:?}"))),
        }
    }
}

/// Contexts and sessions are given by index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupKey {
    Thread(u32),
    ThreadName(Text),
    Tag(Option<Tag>),
    Process(u32),
}

#[derive(Clone, Debug)]
pub struct Group {
    pub key: GroupKey,
    pub totals: Totals,
    pub span: Span,
    /// Indices of the partitions summed.
    pub partitions: Vec<u32>,
}

impl Profile {
    /// Largest wall time first. Files from other profilers have no threads, so add nothing.
    pub fn groups(&self, grouping: Grouping) -> Vec<Group> {
        let mut groups: FxIndexMap<GroupKey, Group> = FxIndexMap::default();
        for (index, (owner, partition)) in self.partitions.iter().enumerate() {
            let Some(key) = self.group_key(owner, grouping) else { continue };
            let group = groups.entry(key.clone()).or_insert_with(|| Group {
                key,
                totals: Totals::default(),
                span: Span::of(index),
                partitions: Vec::new(),
            });
            let counted = partition.calls().filter(|(_, r)| r.nesting.function != Level::Uncounted);
            group.totals[Measure::Calls] +=
                counted.map(|(_, r)| u128::from(r.values.get(Measure::Calls))).sum::<u128>();
            group.totals.add_record(&partition.values, Level::Outermost);
            group.totals.absent.add(self.session(owner.session).absent());
            group.totals.partial = group.totals.partial.max(match self.session(owner.session) {
                session if session.is_sampled => Partial::Sample,
                session if !session.partial.is_empty() => Partial::Count,
                _ => Partial::Nothing,
            });
            group.span.widen(self, owner);
            group.partitions.push(index as u32);
        }
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.totals[Measure::OnStack]));
        if grouping == Grouping::Tag {
            for group in &mut groups {
                self.add_block_totals(group);
            }
        }
        groups
    }

    /// Sets what only a tag's row has: the percentiles of its blocks, and their time in other tags.
    fn add_block_totals(&self, Group { totals, partitions, .. }: &mut Group) {
        let (mut durations, mut in_tags) = (Histogram::default(), 0);
        for &at in &*partitions {
            let Partition { block_durations, logical_paths, .. } = &self.partitions[at as usize].1;
            durations.add(block_durations);
            in_tags +=
                logical_paths.iter().map(|it| it.latency[Spent::InTag] as u128).sum::<u128>();
        }
        // Elapsed time keeps its overhead, which would otherwise be reported as awaiting.
        let taken_off = if self.is_less_overhead { totals[Measure::OverheadTotal] } else { 0 };
        totals[Measure::Awaited] = in_tags + taken_off;
        totals.percentiles = durations.percentiles(0, totals[Measure::MaxBlock]);
        totals.is_tag = true;
        totals.partial = totals.partial.min(Partial::WithinBlocks);
    }

    /// A row for each tag, largest elapsed time first.
    pub fn tag_rows(&self) -> Vec<Group> {
        let mut groups = self.groups(Grouping::Tag);
        groups.sort_by_key(|group| Reverse(group.totals[Measure::Elapsed]));
        groups
    }

    /// Largest `ttot` first, as yappi has its threads.
    pub fn groups_by_total(&self, grouping: Grouping) -> Vec<Group> {
        let mut groups = self.groups(grouping);
        groups.sort_by_key(|it| Reverse(it.totals.get(Measure::Total, self.clock)));
        groups
    }

    fn group_key(&self, key: &PartitionKey, grouping: Grouping) -> Option<GroupKey> {
        // The blocks that a budget has only timed are on no thread.
        if grouping == Grouping::Tag && key.tag.is_some() {
            return Some(GroupKey::Tag(key.tag.clone()));
        }
        let context = key.context?;
        Some(match grouping {
            Grouping::Thread => GroupKey::Thread(context),
            Grouping::ThreadName => GroupKey::ThreadName(self.context(context).thread_name.clone()),
            Grouping::Tag => GroupKey::Tag(key.tag.clone()),
            Grouping::Process => GroupKey::Process(key.session),
        })
    }

    pub fn group_title(&self, key: &GroupKey) -> String {
        match key {
            GroupKey::Thread(index) => self.context_title(*index),
            GroupKey::ThreadName(name) => name.to_string(),
            GroupKey::Tag(tag) => tag.as_ref().map_or(UNTAGGED.into(), Tag::to_string),
            GroupKey::Process(index) => self.session(*index).title(),
        }
    }

    pub fn thread_count(&self, group: &Group) -> usize {
        let contexts =
            group.partitions.iter().filter_map(|&index| self.partitions[index as usize].0.context);
        contexts.collect::<FxHashSet<_>>().len()
    }

    /// The function with the most own wall time in the group. importlib's functions count as one, and a function
    /// that waits for work is not charged for retaking the GIL afterwards.
    pub fn busiest_function(&self, group: &Group, among: &CodeFilter) -> Option<FunctionId> {
        let mut own: FxIndexMap<_, [u128; 2]> = FxIndexMap::default();
        for &index in &group.partitions {
            for (_, record) in self.partitions[index as usize].1.calls() {
                if record.nesting.function != Level::Uncounted {
                    let [wall, gil] = own.entry(record.function).or_default();
                    *wall += u128::from(record.values.get(Measure::WallOwn));
                    *gil += u128::from(record.values.get(Measure::GilOwn));
                }
            }
        }
        own.retain(|&id, _| among.allows(self.function(id)));
        let importers = own.iter().filter(|(id, _)| self.function(**id).is_importer());
        let importing: u128 = importers.map(|(_, [wall, _])| wall).sum();
        let time = |(id, [wall, gil]): &(FunctionId, [u128; 2])| match self.function(*id) {
            it if it.is_importer() => importing,
            it if matches!(it.role(), Role::Join | Role::Signal | Role::Loop) => {
                wall.saturating_sub(*gil)
            }
            _ => *wall,
        };
        own.into_iter().max_by_key(time).map(|(function, _)| function)
    }

    /// The slowest blocks of all tags, slowest first.
    pub fn slowest(&self) -> Vec<(&Tag, Slow)> {
        let mut by_tag: IndexMap<&Tag, Slowest> = IndexMap::new();
        for (key, partition) in &self.partitions {
            if let Some(tag) = &key.tag {
                by_tag.entry(tag).or_default().add(partition.slowest.iter().cloned());
            }
        }
        let each =
            by_tag.iter().flat_map(|(&tag, all)| all.iter().map(move |it| (tag, it.clone())));
        let mut all: Vec<_> = each.collect();
        all.sort_by_key(|(_, it)| Reverse((it.elapsed, it.began_ns)));
        all
    }
}
