//! The threads, tags and processes that a reader can choose among.

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use yrs_model::{GroupKey, Grouping, PartitionKey, Profile, SessionId};

use crate::shell::Inputs;
use crate::units::plural;

/// The most threads, tags or processes that are listed. The rest share one entry.
const MOST_CHOICES: usize = 500;
const KINDS: [(Grouping, &str); 3] =
    [(Grouping::Thread, "thread"), (Grouping::Tag, "tag"), (Grouping::Process, "process")];

/// A partition's indices in the lists of threads, tags and processes.
pub type Choice = [Option<usize>; 3];

pub struct Choices {
    titles: [Vec<String>; 3],
    places: FxHashMap<GroupKey, usize>,
    sessions: Vec<SessionId>,
}

impl Choices {
    pub fn new(profile: &Profile) -> Self {
        let mut places = FxHashMap::default();
        let titles = KINDS.map(|(grouping, noun)| {
            let groups = if grouping == Grouping::Tag {
                profile.tag_rows()
            } else {
                profile.groups(grouping)
            };
            let keys: Vec<_> = groups.into_iter().map(|it| it.key).collect();
            let mut uses: FxHashMap<String, usize> = FxHashMap::default();
            for key in &keys {
                *uses.entry(profile.group_title(key)).or_default() += 1;
            }
            let title = |key: &GroupKey| match (key, profile.group_title(key)) {
                (GroupKey::Thread(index), title) if uses[&title] > 1 => {
                    profile.numbered_context_title(*index)
                }
                (_, title) => title,
            };
            let mut titles: Vec<_> = keys.iter().take(MOST_CHOICES).map(title).collect();
            if let more @ 1.. = keys.len().saturating_sub(MOST_CHOICES) {
                titles.push(format!("[{}]", plural(more, &format!("other {noun}"))));
            }
            places.extend(keys.into_iter().zip((0..).map(|at: usize| at.min(MOST_CHOICES))));
            titles
        });
        Self { titles, places, sessions: profile.sessions.iter().map(|it| it.id).collect() }
    }

    pub fn titles(&self) -> Json {
        KINDS.iter().zip(&self.titles).map(|((_, noun), titles)| (*noun, json!(titles))).collect()
    }

    pub fn place(&self, key: &GroupKey) -> Option<usize> {
        self.places.get(key).copied()
    }

    pub fn thread(&self, context: u32) -> Option<(usize, &str)> {
        let place = self.place(&GroupKey::Thread(context))?;
        Some((place, &self.titles[0][place]))
    }

    /// The entry of a tag or a process of `part`, which is all or some of the profile. `None` if it shares one.
    pub fn place_in(&self, part: &Profile, key: &GroupKey) -> Option<usize> {
        let place = match *key {
            GroupKey::Process(index) => {
                let in_whole = self.sessions.iter().position(|&it| it == part.session(index).id)?;
                self.place(&GroupKey::Process(in_whole as u32))
            }
            _ => self.place(key),
        };
        place.filter(|&it| it < MOST_CHOICES)
    }

    /// The requests that a budget has only timed have a tag and a process, but no thread.
    pub fn of(&self, key: &PartitionKey) -> Choice {
        let tag =
            (key.context.is_some() || key.tag.is_some()).then(|| GroupKey::Tag(key.tag.clone()));
        [key.context.map(GroupKey::Thread), tag, Some(GroupKey::Process(key.session))]
            .map(|it| self.place(&it?))
    }

    /// The arguments that load just the chosen work. `None` for a shared entry, which no option chooses.
    pub fn narrowed(&self, inputs: &Inputs, choice: Choice) -> Option<Inputs> {
        let mut inputs = inputs.clone();
        for (((grouping, noun), titles), place) in KINDS.iter().zip(&self.titles).zip(choice) {
            inputs = match place {
                None => inputs,
                Some(MOST_CHOICES) => return None,
                Some(at) if *grouping == Grouping::Tag => inputs.with_tag(titles[at].clone()),
                Some(at) => inputs.with_option(noun, &titles[at]),
            };
        }
        Some(inputs)
    }
}
