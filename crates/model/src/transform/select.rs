//! Narrows a profile to some of its partitions or functions.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::stats::lines::add_line;
use crate::{
    Context, ContextId, Error, Function, FunctionId, Level, Merger, NONE, Nesting, Partition,
    PartitionKey, Pattern, Profile, Record, Relation, Result, SessionId, Tag, Text,
};

/// A choice of partitions. Every condition that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub session: Option<SessionId>,
    pub context: Option<ContextId>,
    /// yappi's name for the context.
    pub context_name: Option<Text>,
    pub process: Option<Pattern>,
    /// Matches the name that the program gave the thread.
    pub thread: Option<Pattern>,
    /// Any of these; empty for no condition.
    pub tags: Vec<Tag>,
    /// Chooses the tag that tables print this way, or else the tag with this text, or else all that match.
    pub tag_glob: Option<Pattern>,
}

impl Selection {
    fn narrows_partitions(&self) -> bool {
        self.narrows_contexts() || !self.tags.is_empty() || self.tag_glob.is_some()
    }

    fn narrows_contexts(&self) -> bool {
        self.context.is_some() || self.context_name.is_some() || self.thread.is_some()
    }

    pub fn is_everything(&self) -> bool {
        self.session.is_none() && self.process.is_none() && !self.narrows_partitions()
    }

    fn describe(&self) -> String {
        let patterns =
            [("process", &self.process), ("thread", &self.thread), ("tag", &self.tag_glob)];
        let words = patterns
            .into_iter()
            .filter_map(|(noun, it)| Some(format!("{noun} {}", Text::from(it.as_ref()?.text()))));
        let tags = self.tags.iter().map(|it| format!("tag {it}"));
        let session = self.session.map(|it| format!("session {it}"));
        let context = self.context.map(|it| format!("context {it}"));
        words.chain(tags).chain(session).chain(context).collect::<Vec<_>>().join(", ")
    }
}

/// A choice of functions to list. It hides rows; it moves no time.
#[derive(Clone, Debug, Default)]
pub struct CodeFilter {
    pub packages: Vec<String>,
    pub mine: bool,
}

impl CodeFilter {
    /// Refuses a package that none of the profiles has: a typing error must not pass a gate.
    pub fn check(&self, profiles: &[&Profile]) -> Result<()> {
        let is_absent = |package: &&String| {
            let alone = Self { packages: vec![package.to_string()], mine: false };
            !profiles.iter().flat_map(|profile| &profile.functions).any(|it| alone.allows(it))
        };
        self.packages.iter().find(is_absent).map_or(Ok(()), |package| {
            Err(Error::Usage(format!("no function is in a package or module named {package:?}")))
        })
    }

    pub fn is_everything(&self) -> bool {
        !self.mine && self.packages.is_empty()
    }

    pub fn allows(&self, function: &Function) -> bool {
        let in_package = |package: &String| {
            // Matches the package as tables print it, where that is not a prefix of the module's name.
            let is_titled = package.starts_with(['[', '('])
                || function.module.is_empty()
                || function.is_importer();
            if is_titled && [function.package(), function.package_title()].contains(package) {
                return true;
            }
            if function.module.is_empty() || function.module.as_bytes() == b"__main__" {
                let path = format!("/{}", function.file.to_unicode().replace('\\', "/"));
                let folder = format!("/{}", package.replace('.', "/"));
                if path.contains(&format!("{folder}/")) || path.ends_with(&format!("{folder}.py")) {
                    return true;
                }
            }
            let rest = function.module.as_bytes().strip_prefix(package.as_bytes());
            matches!(rest, Some([] | [b'.', ..]))
        };
        !(self.mine && function.is_library())
            && (self.packages.is_empty() || self.packages.iter().any(in_package))
    }
}

impl Profile {
    pub fn select(&self, selection: &Selection) -> Result<Self> {
        let in_session = |index| {
            let session = self.session(index);
            selection.session.is_none_or(|id| id == session.id)
                && selection.process.as_ref().is_none_or(|it| it.names_process(session))
        };
        let sessions: Vec<_> = (0..self.sessions.len() as u32).map(in_session).collect();
        let wanted = |index: u32| {
            let context = self.context(index);
            sessions[context.session as usize]
                && selection.context.is_none_or(|id| id == context.id)
                && selection.context_name.as_ref().is_none_or(|name| *name == context.name)
                && selection.thread.as_ref().is_none_or(|it| it.names_thread(self, index))
        };
        if let Some(id) = selection.context {
            let mut matches =
                (0..self.contexts.len() as u32).filter(|&it| wanted(it)).map(|it| self.context(it));
            if let (Some(a), Some(b)) = (matches.next(), matches.next()) {
                let (a, b) = (self.session(a.session).id, self.session(b.session).id);
                return Err(Error::CrossSession(format!(
                    "ctx_id {id} names different threads in sessions {a} and {b}; \
                     pass session_id as well"
                )));
            }
        }
        let glob = selection.tag_glob.as_ref();
        let is_given = |tag: Option<&Tag>| {
            selection.tags.is_empty() || tag.is_some_and(|it| selection.tags.contains(it))
        };
        let tag_tests: [TagTest; 3] = [
            &|tag| glob.is_none_or(|it| it.is_title_of(tag)),
            &|tag| glob.zip(tag).is_some_and(|(glob, tag)| glob.is_text_of(tag)),
            &|tag| glob.zip(tag).is_some_and(|(glob, tag)| glob.fits_tag(tag)),
        ];
        let is_in_use = |test: &TagTest| self.partitions.iter().any(|it| test(it.0.tag.as_ref()));
        let has_tag = tag_tests.into_iter().find(is_in_use);
        let chosen = self.partitions.iter().filter(|(key, _)| {
            sessions[key.session as usize]
                && key.context.map_or(!selection.narrows_contexts(), wanted)
                && is_given(key.tag.as_ref())
                && has_tag.is_some_and(|test| test(key.tag.as_ref()))
        });
        let mut chosen: Vec<_> = chosen.cloned().collect();
        if selection.narrows_partitions() {
            RelatedPartitions::of(self).isolate(&mut chosen);
        }
        Ok(Self { narrowed_to: selection.describe(), ..self.with_partitions(chosen)? })
    }

    /// A function that gives one tag's profile, faster than [`Self::select`] when called for every tag.
    pub fn by_tag(&self) -> impl Fn(&Tag) -> Result<Self> {
        let (subset, mut by_tag) = (self.subsets(), FxHashMap::<_, Vec<_>>::default());
        for (at, (key, _)) in (0..).zip(&self.partitions) {
            by_tag.entry(key.tag.clone()).or_default().push(at);
        }
        move |tag| subset(by_tag.get(&Some(tag.clone())).map_or(&[], |it| it))
    }

    /// A function that gives the profile of some partitions, given as indices.
    pub fn subsets(&self) -> impl Fn(&[u32]) -> Result<Self> {
        let families = RelatedPartitions::of(self);
        move |indices| {
            let mut chosen: Vec<_> =
                indices.iter().map(|&at| self.partitions[at as usize].clone()).collect();
            families.isolate(&mut chosen);
            self.with_partitions(chosen)
        }
    }

    /// A profile for each context and tag.
    pub fn each_partition(&self) -> Result<Vec<Self>> {
        let alone = |(key, partition): &(PartitionKey, Partition)| {
            let mut partition = partition.clone();
            partition.isolate_unless(|_| false);
            self.with_partitions(vec![(key.clone(), partition)])
        };
        self.partitions.iter().map(alone).collect()
    }

    /// The profile of just these contexts, given as indices.
    pub fn keep_contexts(&self, contexts: &FxHashSet<u32>) -> Result<Self> {
        let is_wanted = |key: &PartitionKey| key.context.is_some_and(|it| contexts.contains(&it));
        let mut chosen: Vec<_> =
            self.partitions.iter().filter(|it| is_wanted(&it.0)).cloned().collect();
        if chosen.len() < self.partitions.len() {
            RelatedPartitions::of(self).isolate(&mut chosen);
        }
        self.with_partitions(chosen)
    }

    /// The profile of the chosen functions' rows, their edges to callees and their threads.
    /// Paths are dropped, since they would run through functions that are gone.
    pub fn keep_functions(&self, wanted: impl Fn(FunctionId) -> bool) -> Result<Self> {
        let partitions = self.partitions.iter().filter_map(|(key, partition)| {
            let edges = partition.calls().filter_map(|(caller, record)| {
                let mut nesting =
                    if wanted(record.function) { record.nesting } else { Nesting::UNCOUNTED };
                let link = if caller != NONE && wanted(caller) { caller } else { NONE };
                nesting.edge = if link == NONE { Level::Uncounted } else { record.nesting.edge };
                let edge = Record { link, nesting, logical: NONE, ..record.clone() };
                (nesting != Nesting::UNCOUNTED).then_some(edge)
            });
            let mut kept = Partition {
                lacks_paths: true,
                edges: edges.collect(),
                lines: partition.lines.clone(),
                origins: partition.origins.clone(),
                contention: partition.contention.clone(),
                durations: partition.durations.clone(),
                block_durations: partition.block_durations.clone(),
                values: partition.values,
                ..Partition::default()
            };
            kept.lines.retain(|line| wanted(line.function));
            kept.durations.retain(|&function, _| wanted(function));
            (!kept.edges.is_empty()).then(|| (key.clone(), kept))
        });
        let mut kept = self.with_partitions(partitions.collect())?;
        // Light mode's sessions and a budget's stay, since a function with no row there may still have been called.
        for session in self.sessions.iter().filter(|it| !it.partial.is_empty() || it.is_sampled) {
            if kept.sessions.iter().all(|it| it.id != session.id) {
                kept.sessions.push(session.clone());
            }
        }
        Ok(kept)
    }

    /// A profile of `partitions`, which use this profile's indices, and of what they refer to.
    pub(crate) fn with_partitions(&self, chosen: Vec<(PartitionKey, Partition)>) -> Result<Self> {
        let mut merger = Merger::default();
        let mut ids: FxHashMap<FunctionId, FunctionId> = FxHashMap::default();
        let mut sources = std::collections::BTreeMap::new();
        for (key, mut partition) in chosen {
            let files: FxHashSet<_> =
                partition.lines.iter().map(|line| &self.function(line.function).file).collect();
            for file in files {
                let lines = self.sources.range((file.clone(), 0)..=(file.clone(), u32::MAX));
                sources.extend(lines.map(|(place, text)| (place.clone(), text.clone())));
            }
            partition.renumber(|id| {
                *ids.entry(id).or_insert_with(|| merger.function(self.function(id).clone()))
            });
            let session = merger.session(self.session(key.session).clone());
            let context = (key.context)
                .map(|index| merger.context(Context { session, ..self.context(index).clone() }));
            merger.partition(PartitionKey { session, context, tag: key.tag }, partition)?;
        }
        Ok(Self { clock: self.clock, sources, gaps: self.gaps.clone(), ..merger.finish() })
    }

    /// The same profile with bare file names. Function ids stay valid.
    pub fn strip_dirs(&self) -> Self {
        let mut stripped = self.clone();
        for function in &mut stripped.functions {
            function.file = function.file.file_name();
        }
        for ((file, number), text) in std::mem::take(&mut stripped.sources) {
            add_line(stripped.sources.entry((file.file_name(), number)), text);
        }
        stripped
    }
}

type TagTest<'a> = &'a dyn Fn(Option<&Tag>) -> bool;

type SiblingKey = (Relation, u32, Option<u64>, Option<u32>, Option<Tag>);

/// Counts the partitions that may hold calls enclosing each other's: those of one thread, grouped by [`Relation`].
pub struct RelatedPartitions<'a> {
    profile: &'a Profile,
    sizes: FxHashMap<SiblingKey, usize>,
}

impl<'a> RelatedPartitions<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        Self::among(profile, profile.partitions.iter().map(|(key, _)| key))
    }

    pub fn among<'k>(profile: &'a Profile, keys: impl Iterator<Item = &'k PartitionKey>) -> Self {
        let mut families = Self { profile, sizes: FxHashMap::default() };
        for key in keys {
            for siblings in families.of_partition(key) {
                *families.sizes.entry(siblings).or_default() += 1;
            }
        }
        families
    }

    fn of_partition(&self, key: &PartitionKey) -> [SiblingKey; 3] {
        // Only the contexts of one thread share a stack.
        let thread = key.context.map(|index| self.profile.context(index).native_id);
        [(true, false), (false, true), (false, false)].map(|(context, tag)| {
            let shared = (key.context.filter(|_| context), key.tag.clone().filter(|_| tag));
            (Relation::new(context, tag), key.session, thread, shared.0, shared.1)
        })
    }

    /// For a `key` among the `chosen`: whether all partitions related to it by a [`Relation`] were chosen too.
    pub fn are_kept(&self, chosen: &Self, key: &PartitionKey) -> impl Fn(Relation) -> bool + use<> {
        let [in_context, in_tag, in_thread] = self
            .of_partition(key)
            .map(|it| (chosen.sizes[&it], chosen.sizes[&it] == self.sizes[&it]));
        // An earlier selection may have removed the enclosing partition, so others than this one must remain.
        let is_there = |(size, is_whole): (usize, bool), least| is_whole && size > least;
        move |kin| match kin {
            Relation::Neither => is_there(in_thread, in_context.0 + in_tag.0 - 1),
            _ => {
                kin.shares_context() && is_there(in_context, 1)
                    || kin.shares_tag() && is_there(in_tag, 1)
            }
        }
    }

    /// A call that is nested in another partition's stays so only if that partition is sure to be chosen.
    fn isolate(&self, chosen: &mut [(PartitionKey, Partition)]) {
        let kept = Self::among(self.profile, chosen.iter().map(|(key, _)| key));
        for (key, partition) in chosen {
            partition.isolate_unless(self.are_kept(&kept, key));
        }
    }
}
