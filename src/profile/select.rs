//! Narrows a profile to some of its strands or functions.

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::{
    Context, ContextId, Function, FunctionId, Kin, Level, Merger, NONE, Nesting, Profile, Record,
    SessionId, Strand, StrandKey, Tag,
};
use crate::error::{Error, Result};

/// A choice of strands. Every condition that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub session: Option<SessionId>,
    pub context: Option<ContextId>,
    /// yappi's name for the context.
    pub context_name: Option<crate::text::Text>,
    /// A pattern, with `*` and `?`, for the name that the user gave the thread.
    pub thread_glob: Option<String>,
    /// Any of these; empty for no condition.
    pub tags: Vec<Tag>,
    /// A pattern for tags, which counts only if the profile has none of `tags`.
    pub tag_glob: Option<String>,
}

impl Selection {
    fn narrows_strands(&self) -> bool {
        self.narrows_contexts() || !self.tags.is_empty()
    }

    fn narrows_contexts(&self) -> bool {
        self.context.is_some() || self.context_name.is_some() || self.thread_glob.is_some()
    }

    pub fn is_everything(&self) -> bool {
        self.session.is_none() && !self.narrows_strands()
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
        let glob = selection.thread_glob.as_deref().map(WildMatch::new);
        let in_session = |index| selection.session.is_none_or(|id| id == self.session(index).id);
        let wanted = |context: &Context| {
            in_session(context.session)
                && selection.context.is_none_or(|id| id == context.id)
                && selection.context_name.as_ref().is_none_or(|name| *name == context.name)
                && glob.as_ref().is_none_or(|g| g.matches(&context.thread_name.to_unicode()))
        };
        if let Some(id) = selection.context {
            let mut matches = self.contexts.iter().filter(|context| wanted(context));
            if let (Some(a), Some(b)) = (matches.next(), matches.next()) {
                let (a, b) = (self.session(a.session).id, self.session(b.session).id);
                return Err(Error::CrossSession(format!(
                    "ctx_id {id} names different threads in sessions {a} and {b}; \
                     pass session_id as well"
                )));
            }
        }
        let is_named =
            |key: &StrandKey| key.tag.as_ref().is_some_and(|it| selection.tags.contains(it));
        let tag_glob = selection.tag_glob.as_deref().map(WildMatch::new);
        let tag_glob = tag_glob.filter(|_| !self.strands.iter().any(|(key, _)| is_named(key)));
        let fits = |(glob, tag): (&WildMatch, &Tag)| match tag {
            Tag::Int(number) => glob.matches(&number.to_string()),
            Tag::Text(text) => glob.matches(&text.to_unicode()),
        };
        let chosen = self.strands.iter().filter(|(key, _)| {
            let context = key.context.map(|index| self.context(index));
            in_session(key.session)
                && context.map_or(!selection.narrows_contexts(), wanted)
                && (selection.tags.is_empty()
                    || is_named(key)
                    || tag_glob.as_ref().zip(key.tag.as_ref()).is_some_and(fits))
        });
        let mut chosen: Vec<_> = chosen.cloned().collect();
        if selection.narrows_strands() {
            self.isolate(&mut chosen);
        }
        self.with_strands(chosen)
    }

    /// A profile for each context and tag.
    pub fn each_strand(&self) -> Result<Vec<Self>> {
        let alone = |(key, strand): &(StrandKey, Strand)| {
            let mut strand = strand.clone();
            strand.isolate_unless(|_| false);
            self.with_strands(vec![(key.clone(), strand)])
        };
        self.strands.iter().map(alone).collect()
    }

    /// The profile of just these contexts, given as indices.
    pub fn keep_contexts(&self, contexts: &FxHashSet<u32>) -> Result<Self> {
        let wanted = |key: &StrandKey| key.context.is_some_and(|index| contexts.contains(&index));
        let mut chosen: Vec<_> = self.strands.iter().filter(|(k, _)| wanted(k)).cloned().collect();
        if chosen.len() < self.strands.len() {
            self.isolate(&mut chosen);
        }
        self.with_strands(chosen)
    }

    /// The profile of the chosen functions' rows, their edges to callees and their threads.
    /// Paths are dropped, since they would run through functions that are gone.
    pub fn keep_functions(&self, wanted: impl Fn(FunctionId) -> bool) -> Result<Self> {
        let strands = self.strands.iter().filter_map(|(key, strand)| {
            let edges = strand.calls().filter_map(|(caller, record)| {
                let mut nesting = Nesting::UNCOUNTED;
                if wanted(record.function) {
                    nesting = Nesting { edge: Level::Uncounted, ..record.nesting };
                }
                let mut link = NONE;
                if caller != NONE && wanted(caller) {
                    (link, nesting.edge) = (caller, record.nesting.edge);
                }
                (nesting != Nesting::UNCOUNTED).then_some(Record {
                    link,
                    nesting,
                    branch: NONE,
                    ..record.clone()
                })
            });
            let kept = Strand {
                lacks_paths: true,
                paths: Vec::new(),
                edges: edges.collect(),
                lines: strand.lines.iter().filter(|line| wanted(line.function)).copied().collect(),
                origins: strand.origins.clone(),
                contention: strand.contention.clone(),
                durations: (strand.durations.iter().filter(|(id, _)| wanted(**id)))
                    .map(|(&id, durations)| (id, durations.clone()))
                    .collect(),
                block_durations: strand.block_durations.clone(),
                figures: strand.figures,
                ..Strand::default()
            };
            (!kept.edges.is_empty()).then(|| (key.clone(), kept))
        });
        let mut kept = self.with_strands(strands.collect())?;
        // Having no row in one of these does not mean having had no calls.
        for session in self.sessions.iter().filter(|it| !it.partial.is_empty()) {
            if kept.sessions.iter().all(|it| it.id != session.id) {
                kept.sessions.push(session.clone());
            }
        }
        Ok(kept)
    }

    /// A call that is nested in another strand's stays so only if that strand is sure to be chosen.
    fn isolate(&self, chosen: &mut [(StrandKey, Strand)]) {
        type Family = (Kin, u32, Option<u64>, Option<u32>, Option<Tag>);
        // Only the contexts of one thread share a stack.
        let family = |key: &StrandKey, kin: Kin| -> Family {
            let thread = key.context.map(|index| self.context(index).native_id);
            let (context, tag) = (key.context.filter(|_| kin.context), key.tag.as_ref());
            (kin, key.session, thread, context, tag.filter(|_| kin.tag).cloned())
        };
        let kins = [(true, false), (false, true), (false, false)];
        let kins = kins.map(|(context, tag)| Kin { context, tag });
        let sizes = |strands: &[(StrandKey, Strand)]| {
            let mut sizes: FxHashMap<Family, usize> = FxHashMap::default();
            for (key, _) in strands {
                kins.iter().for_each(|&kin| *sizes.entry(family(key, kin)).or_default() += 1);
            }
            sizes
        };
        let (all, kept) = (sizes(&self.strands), sizes(chosen));
        for (key, strand) in chosen {
            let [in_context, in_tag, in_thread] = kins.map(|kin| {
                let family = family(key, kin);
                (kept[&family], kept[&family] == all[&family])
            });
            // The profile may have been narrowed before, so a family needs more than this strand.
            let is_there = |(size, is_whole): (usize, bool), least| is_whole && size > least;
            strand.isolate_unless(|kin| match kin {
                Kin { context: false, tag: false } => {
                    is_there(in_thread, in_context.0 + in_tag.0 - 1)
                }
                _ => kin.context && is_there(in_context, 1) || kin.tag && is_there(in_tag, 1),
            });
        }
    }

    /// A profile of `strands`, which use this profile's indices, and of what they refer to.
    fn with_strands(&self, strands: Vec<(StrandKey, Strand)>) -> Result<Self> {
        let mut merger = Merger::default();
        let mut ids: FxHashMap<FunctionId, FunctionId> = FxHashMap::default();
        let mut sources = std::collections::BTreeMap::new();
        for (key, mut strand) in strands {
            let files: FxHashSet<_> =
                strand.lines.iter().map(|line| &self.function(line.function).file).collect();
            for file in files {
                let lines = self.sources.range((file.clone(), 0)..=(file.clone(), u32::MAX));
                sources.extend(lines.map(|(place, text)| (place.clone(), text.clone())));
            }
            strand.renumber(|id| {
                *ids.entry(id).or_insert_with(|| merger.function(self.function(id).clone()))
            });
            let session = merger.session(self.session(key.session).clone());
            let context = (key.context)
                .map(|index| merger.context(Context { session, ..self.context(index).clone() }));
            merger.strand(StrandKey { session, context, tag: key.tag }, strand)?;
        }
        Ok(Self { clock: self.clock, sources, gaps: self.gaps.clone(), ..merger.finish() })
    }

    /// The same profile with bare file names. Function ids stay valid.
    pub fn strip_dirs(&self) -> Self {
        let mut stripped = self.clone();
        for function in &mut stripped.functions {
            function.file = function.file.file_name();
        }
        let sources = std::mem::take(&mut stripped.sources).into_iter();
        stripped.sources = sources.map(|((file, n), text)| ((file.file_name(), n), text)).collect();
        stripped
    }
}
