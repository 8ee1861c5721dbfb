//! The yappi_rs file: one msgpack document, described in `docs/file-format.md`.

use std::borrow::Cow;
use std::io::{ErrorKind, Write};

use rmp_serde::decode::Error as DecodeError;
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::contention::{self, LoadedParticipants, Participants, StoredParticipants};
use super::logical_paths::StoredLogicalPaths;
use super::operations;
use super::timeline::StoredTimeline;
use super::values::{Numbers, bounded, entry, from_row, to_row};
use crate::{
    Canonical, Clock, Context, Error, Function, FunctionId, FunctionKind, FxIndexSet, Gap,
    Histogram, Kinds, Line, NONE, Partition, PartitionKey, Period, Profile, Record, Result,
    Session, Slow, Tag, Text, TimelineEvent, TimelineKind, Windows,
};

const NAME: &str = "yappi_rs";
const VERSION: u64 = 1;
const MOST_DEPTH: usize = 32;
const THREAD_COLUMNS: usize = Kinds::THREADS.columns();
const KINDS: [FunctionKind; 5] = [
    FunctionKind::Python,
    FunctionKind::Builtin,
    FunctionKind::Probe,
    FunctionKind::Overflow,
    FunctionKind::Operation,
];

#[derive(Deserialize)]
struct Header {
    format: Text,
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Document<Partitions> {
    format: Text,
    version: u64,
    clock: Clock,
    #[serde(deserialize_with = "bounded")]
    sessions: Vec<Session>,
    #[serde(deserialize_with = "bounded")]
    contexts: Vec<Context>,
    #[serde(deserialize_with = "bounded")]
    tags: Vec<Tag>,
    #[serde(deserialize_with = "bounded")]
    strings: Vec<Text>,
    #[serde(deserialize_with = "bounded")]
    functions: Vec<Numbers<7>>,
    #[serde(deserialize_with = "bounded")]
    sources: Vec<Numbers<3>>,
    #[serde(rename = "strands")]
    partitions: Partitions,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<Gap>,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    windows: Vec<Windows>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    period: Option<Period>,
    #[serde(rename = "parties", default, skip_serializing_if = "Option::is_none")]
    participants: Option<StoredParticipants>,
}

#[derive(Deserialize)]
struct StoredPartitions(#[serde(deserialize_with = "bounded")] Vec<LoadedPartition>);

#[derive(Deserialize)]
#[serde(transparent)]
struct LoadedPaths(#[serde(deserialize_with = "bounded")] Vec<Record>);

type LoadedPartition = StoredPartition<'static, LoadedPaths>;

#[derive(Serialize, Deserialize)]
struct StoredPartition<'a, Paths> {
    session: u32,
    context: Option<u32>,
    tag: Option<u32>,
    wall: u64,
    cpu: u64,
    switches: u64,
    #[serde(deserialize_with = "owned")]
    origins: Cow<'a, [u64]>,
    lacks_paths: bool,
    paths: Paths,
    #[serde(deserialize_with = "owned")]
    edges: Cow<'a, [Record]>,
    #[serde(deserialize_with = "owned")]
    lines: Cow<'a, [Line]>,
    /// The context's values other than `wall`, `cpu` and `switches`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    more: Option<Numbers<{ THREAD_COLUMNS - 3 }>>,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    contention: Vec<contention::Row>,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    durations: Vec<(FunctionId, Histogram)>,
    #[serde(default, skip_serializing_if = "Histogram::is_empty")]
    block_durations: Histogram,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    slowest: Vec<Slow>,
    #[serde(rename = "branches", default, skip_serializing_if = "Option::is_none")]
    logical_paths: Option<StoredLogicalPaths>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timeline: Option<StoredTimeline>,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    breakdown: Vec<contention::PartRow>,
    #[serde(default, deserialize_with = "bounded", skip_serializing_if = "Vec::is_empty")]
    operations: Vec<operations::Row>,
}

/// Writes the paths, each made as it is needed.
impl Serialize for Canonical<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut out = serializer.serialize_seq(Some(self.count()))?;
        for path in self.paths() {
            out.serialize_element(&path.map_err(S::Error::custom)?)?;
        }
        out.end()
    }
}

fn owned<'de, 'a, D: Deserializer<'de>, T: Deserialize<'de> + Clone>(
    from: D,
) -> Result<Cow<'a, [T]>, D::Error> {
    bounded(from).map(Cow::Owned)
}

impl<'a, Paths> StoredPartition<'a, Paths> {
    /// Leaves out the contention. `roots` is as for [`StoredLogicalPaths::of`].
    fn new(
        (session, context, tag): StoredKey,
        partition: &'a Partition,
        paths: Paths,
        roots: Vec<(u32, u32)>,
        participants: &Participants,
    ) -> Self {
        let Numbers([wall, cpu, switches, more @ ..]) =
            to_row::<THREAD_COLUMNS>(&[], &partition.values, Kinds::THREADS);
        Self {
            session,
            context,
            tag,
            wall,
            cpu,
            switches,
            origins: Cow::from(&partition.origins),
            lacks_paths: partition.lacks_paths,
            paths,
            edges: Cow::from(&partition.edges),
            lines: Cow::from(&partition.lines),
            more: more.iter().any(|&value| value != 0).then_some(Numbers(more)),
            contention: Vec::new(),
            breakdown: participants.part_rows(&partition.breakdown),
            operations: operations::rows(&partition.operations),
            durations: partition.durations.clone().into_iter().collect(),
            block_durations: partition.block_durations.clone(),
            timeline: StoredTimeline::of(&partition.timeline),
            logical_paths: StoredLogicalPaths::of(partition, roots),
            slowest: partition.slowest.iter().cloned().collect(),
        }
    }
}

impl LoadedPartition {
    fn into_partition(self, participants: &LoadedParticipants) -> Result<Partition> {
        let more = self.more.map_or([0; _], |more| more.0);
        let values = [&[self.wall, self.cpu, self.switches], &more[..]].concat();
        let mut partition = Partition {
            values: from_row(&values, Kinds::THREADS),
            origins: self.origins.into_owned(),
            lacks_paths: self.lacks_paths,
            paths: self.paths.0,
            edges: self.edges.into_owned(),
            lines: self.lines.into_owned(),
            durations: self.durations.into_iter().collect(),
            block_durations: self.block_durations,
            timeline: self.timeline.unwrap_or_default().read()?,
            contention: participants.contention(&self.contention)?,
            ..Partition::default()
        };
        partition.slowest.add(self.slowest);
        self.logical_paths.unwrap_or_default().add_to(&mut partition)?;
        let breakdown = participants.breakdown(&self.breakdown, partition.logical_paths.len())?;
        let operations = operations::read(self.operations, partition.logical_paths.len())?;
        Ok(Partition { breakdown, operations, ..partition })
    }
}

type StoredKey = (u32, Option<u32>, Option<u32>);

/// A partition in few bytes, for keeping in memory. Its contention is left out.
pub fn pack_partition(partition: &Partition) -> Result<Box<[u8]>> {
    let logical_paths = (0..).zip(partition.paths.iter().map(|path| path.logical));
    let roots = logical_paths.filter(|&(_, logical)| logical != NONE).collect();
    let (key, holders) = (StoredKey::default(), Participants::of([], [&partition.breakdown]));
    let stored = StoredPartition::new(key, partition, &partition.paths, roots, &holders);
    let packed = rmp_serde::to_vec_named(&(stored, holders.stored())).map_err(Error::damaged)?;
    Ok(packed.as_slice().into())
}

pub fn unpack_partition(bytes: &[u8]) -> Result<Partition> {
    let (partition, holders): (LoadedPartition, Option<_>) =
        decode(bytes).map_err(Error::damaged)?;
    partition.into_partition(&LoadedParticipants::new(holders.unwrap_or_default())?)
}

/// The table's entries sorted by `key`, and the new index of each original entry.
fn sorted<'a, T, K: Ord>(table: &'a [T], key: impl Fn(&'a T) -> K) -> (Vec<&'a T>, Vec<u32>) {
    let mut order: Vec<usize> = (0..table.len()).collect();
    order.sort_by_key(|&index| key(&table[index]));
    let mut places = vec![0; table.len()];
    for (place, &index) in (0..).zip(&order) {
        places[index] = place;
    }
    (order.into_iter().map(|index| &table[index]).collect(), places)
}

/// Puts partitions in canonical form one at a time, so that writing needs little extra memory.
struct PartitionWriter<'a> {
    partitions: Vec<(StoredKey, &'a Partition)>,
    function_places: Vec<u32>,
    participants: Participants,
}

impl Serialize for PartitionWriter<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut out = serializer.serialize_seq(Some(self.partitions.len()))?;
        for &(key, partition) in &self.partitions {
            let partition =
                Canonical::of(partition, &self.function_places).map_err(S::Error::custom)?;
            let roots = partition.roots();
            let mut stored =
                StoredPartition::new(key, &partition.rest, &partition, roots, &self.participants);
            stored.contention = self.participants.rows(&partition.rest.contention);
            out.serialize_element(&stored)?;
        }
        out.end()
    }
}

/// Equal profiles give equal bytes, whatever order they were merged in.
pub fn write(profile: &Profile, out: &mut impl Write) -> Result<()> {
    let (sessions, session_places) = sorted(&profile.sessions, |session| session.id);
    let session_place = |index: u32| session_places[index as usize];
    let (contexts, context_places) =
        sorted(&profile.contexts, |c| (session_place(c.session), c.id));
    let (functions, function_places) = sorted(&profile.functions, Function::identity);
    let mut tags: FxIndexSet<&Tag> =
        profile.partitions.iter().filter_map(|(key, _)| key.tag.as_ref()).collect();
    tags.sort_unstable();

    let mut strings: FxIndexSet<Text> = FxIndexSet::default();
    let mut string = |text: &Text| strings.insert_full(text.clone()).0 as u64;
    let functions = functions.into_iter().map(|f| {
        let [qualname, file, module] = [&f.qualname, &f.file, &f.module].map(&mut string);
        let instance = f.instance.as_ref().map_or(0, |label| string(label) + 1);
        let (line, kind) = (f.line.into(), f.kind as u64);
        Numbers([qualname, file, line, module, kind, instance, f.lacks_self.into()])
    });
    let functions = functions.collect();
    let source = |((file, line), text): (&(Text, u32), &Text)| {
        Numbers([string(file), (*line).into(), string(text)])
    };
    let sources = profile.sources.iter().map(source).collect();

    let stored_key = |key: &PartitionKey| {
        let tag = key.tag.as_ref().and_then(|tag| tags.get_index_of(tag)).map(|at| at as u32);
        (session_place(key.session), key.context.map(|at| context_places[at as usize]), tag)
    };
    let mut partitions: Vec<_> =
        profile.partitions.iter().map(|(k, s)| (stored_key(k), s)).collect();
    partitions.sort_by_key(|(key, _)| *key);

    let in_place = |c: &Context| Context { session: session_place(c.session), ..c.clone() };
    let participants = {
        let all = profile.partitions.iter().map(|(_, partition)| partition);
        Participants::of(all.clone().map(|it| &it.contention), all.map(|it| &it.breakdown))
    };
    let document = Document {
        participants: participants.stored(),
        period: profile.gaps.period,
        format: NAME.into(),
        version: VERSION,
        clock: profile.clock,
        sessions: sessions.into_iter().cloned().collect(),
        contexts: contexts.into_iter().map(in_place).collect(),
        tags: tags.into_iter().cloned().collect(),
        strings: strings.into_iter().collect(),
        functions,
        sources,
        partitions: PartitionWriter { partitions, function_places, participants },
        gaps: profile.gaps.known.iter().cloned().collect(),
        windows: profile.gaps.windows().collect(),
    };
    rmp_serde::encode::write_named(out, &document).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(cause) => Error::Io(cause.into()),
        other => Error::Format(other.to_string()),
    })
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MOST_DEPTH);
    T::deserialize(&mut decoder)
}

fn check_header(format: &Text, version: u64) -> Result<()> {
    match version {
        _ if format.as_bytes() != NAME.as_bytes() => Err(Error::not_a_profile()),
        VERSION => Ok(()),
        0 => Err(Error::damaged("its format version is 0")),
        _ => Err(Error::Format(format!(
            "the profile has format version {version}, newer than this yappi_rs reads \
             (up to {VERSION}); upgrade yappi_rs"
        ))),
    }
}

/// Explains why a document did not decode. A newer version may have a different shape altogether.
fn diagnose(bytes: &[u8], error: DecodeError) -> Error {
    const START: &[u8] = b"\xa6format\xa8yappi_rs";
    match decode::<Header>(bytes).map(|header| check_header(&header.format, header.version)) {
        Ok(Err(wrong_header)) => return wrong_header,
        Err(_) if !bytes[1..].iter().zip(START).all(|(a, b)| a == b) => {
            return Error::not_a_profile();
        }
        _ => {}
    }
    match error {
        DecodeError::InvalidMarkerRead(cause) | DecodeError::InvalidDataRead(cause)
            if cause.kind() == ErrorKind::UnexpectedEof =>
        {
            Error::truncated()
        }
        other => {
            Error::damaged(Text::from(other.to_string().chars().take(200).collect::<String>()))
        }
    }
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let document: Document<StoredPartitions> =
        decode(bytes).map_err(|error| diagnose(bytes, error))?;
    check_header(&document.format, document.version)?;
    let Document { clock, mut sessions, contexts, tags, strings, .. } = document;
    let string = |index: u64| entry(&strings, index, "string").cloned();
    let line_number =
        |line: u64| u32::try_from(line).map_err(|_| Error::damaged("a line number is too large"));

    for session in &mut sessions {
        session.measures = Some(session.absent().others());
    }
    let mut profile = Profile { clock, sessions, contexts, ..Profile::default() };
    (profile.functions.try_reserve_exact(document.functions.len()))
        .map_err(|_| Error::damaged("it does not fit in memory"))?;
    for Numbers([qualname, file, line, module, kind, instance, lacks_self]) in document.functions {
        profile.functions.push(Function {
            kind: *entry(&KINDS, kind, "function kind")?,
            file: string(file)?,
            line: line_number(line)?,
            qualname: string(qualname)?,
            module: string(module)?,
            instance: instance.checked_sub(1).map(string).transpose()?,
            lacks_self: lacks_self == 1,
        });
    }
    for Numbers([file, line, text]) in document.sources {
        profile.sources.insert((string(file)?, line_number(line)?), string(text)?);
    }
    let participants = LoadedParticipants::new(document.participants.unwrap_or_default())?;
    for stored in document.partitions.0 {
        let tag = stored.tag.map(|index| entry(&tags, index, "tag").cloned()).transpose()?;
        let key = PartitionKey { session: stored.session, context: stored.context, tag };
        profile.partitions.push((key, stored.into_partition(&participants)?));
    }
    profile.gaps.known.extend(document.gaps);
    profile.gaps.period = document.period;
    for windows in document.windows {
        if windows.first > windows.last {
            return Err(Error::damaged("a run of windows ends before it begins"));
        }
        profile.gaps.add_windows(windows);
    }
    validate(&profile)?;
    Ok(profile)
}

/// Checks every index, so that nothing downstream has to.
fn validate(profile: &Profile) -> Result<()> {
    let mut seen = FxHashSet::default();
    for context in &profile.contexts {
        let session = entry(&profile.sessions, context.session, "session")?;
        if !seen.insert((session.id, context.id)) {
            return Err(Error::damaged(format!("it lists context {} twice", context.id)));
        }
    }
    for (key, partition) in &profile.partitions {
        entry(&profile.sessions, key.session, "session")?;
        let context = key.context.map(|index| entry(&profile.contexts, index, "context"));
        if context.transpose()?.is_some_and(|context| context.session != key.session) {
            return Err(Error::damaged("a partition and its context are in different sessions"));
        }
        if (0..).zip(&partition.paths).any(|(at, path)| path.link != NONE && path.link >= at) {
            return Err(Error::damaged("a path does not come after its parent"));
        }
        let callees = partition.paths.iter().chain(&partition.edges).map(|record| record.function);
        let callers = partition.edges.iter().map(|edge| edge.link).filter(|&link| link != NONE);
        let called = |it: &TimelineEvent| {
            if let TimelineKind::Call(function) = it.what { Some(function) } else { None }
        };
        let functions = callees
            .chain(callers)
            .chain(partition.lines.iter().map(|it| it.function))
            .chain(partition.durations.keys().copied())
            .chain(partition.logical_paths.iter().map(|it| it.key.function))
            .chain(partition.stalls.keys().map(|key| key.1))
            .chain(partition.operations.keys().map(|it| it.operation))
            .chain(partition.operations.keys().map(|it| it.caller).filter(|&it| it != NONE))
            .chain(partition.timeline.events.iter().filter_map(called));
        for function in functions {
            entry(&profile.functions, function, "function")?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{from_bytes, to_bytes};
    use crate::testing::{edges_of, random_profile, totals_of};

    #[test]
    fn save_then_load_changes_nothing() {
        for seed in 0..200 {
            let profile = random_profile(seed);
            let bytes = to_bytes(&profile).unwrap();
            let loaded = from_bytes(&bytes).unwrap();
            assert_eq!(totals_of(&loaded), totals_of(&profile), "seed {seed}");
            assert_eq!(edges_of(&loaded), edges_of(&profile), "seed {seed}");
            assert_eq!((&loaded.sessions, &loaded.sources), (&profile.sessions, &profile.sources));
            assert_eq!(loaded.contention(None), profile.contention(None), "seed {seed}");
            assert_eq!(loaded.gaps, profile.gaps, "seed {seed}");
            assert_eq!(to_bytes(&loaded).unwrap(), bytes, "seed {seed}");
        }
    }

    #[test]
    fn every_truncation_is_called_one() {
        let bytes = to_bytes(&random_profile(7)).unwrap();
        for length in 1..bytes.len() {
            let error = from_bytes(&bytes[..length]).unwrap_err().to_string();
            assert_eq!(error, "the profile is truncated", "at {length}");
        }
    }

    #[test]
    fn bad_indices_are_refused() {
        let breakages: [fn(&mut Profile); 4] = [
            |profile| profile.partitions[0].1.paths[0].link = 0,
            |profile| profile.partitions[0].1.paths[0].function = 999,
            |profile| profile.partitions[0].0.context = Some(999),
            |profile| profile.contexts[0].session = 999,
        ];
        for breakage in breakages {
            let mut profile = random_profile(3);
            assert!(validate(&profile).is_ok());
            breakage(&mut profile);
            assert!(matches!(validate(&profile), Err(Error::Format(_))));
        }
    }
}
