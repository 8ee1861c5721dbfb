//! The HTML report: one offline file.
//!
//! The page gets finished rows for each strand, one thread under one tag. All that it computes is
//! the sum of the strands that the reader has chosen.

use std::io::Write;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value as Json, json};

use crate::error::Result;
use crate::profile::groups::Grouping;
use crate::profile::measure::{Combine, STORED};
use crate::profile::totals::Totals;
use crate::profile::tree::{CallTree, Fate, Weight};
use crate::profile::{FunctionId, FunctionKind, Kin, Kinds, Level, Measure, NONE, Profile, Strand};
use crate::table::overhead_note;
use crate::units::{count, plural};

const MOST_PATHS: usize = 200_000;
/// Of threads, and of tags. The rest share one entry.
const MOST_CHOICES: usize = 200;

pub fn write(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    // With every `<` escaped, no name can end the script element or open a comment.
    let data = data(profile, weight).to_string().replace('<', "\\u003c");
    let page = include_str!("report.html")
        .replace("/* style */", include_str!("report.css"))
        .replace("/* script */", concat!(include_str!("flame.js"), include_str!("report.js")));
    Ok(out.write_all(page.replacen("/* data */", &data, 1).as_bytes())?)
}

/// The titles to choose from, and the choice that each strand falls under.
fn choices(profile: &Profile, grouping: Grouping, noun: &str) -> (Vec<String>, Vec<Option<usize>>) {
    let groups = profile.groups(grouping);
    let mut of_strand = vec![None; profile.strands.len()];
    for (index, group) in groups.iter().enumerate() {
        group
            .strands
            .iter()
            .for_each(|&strand| of_strand[strand as usize] = Some(index.min(MOST_CHOICES)));
    }
    let mut titles: Vec<_> =
        groups.iter().take(MOST_CHOICES).map(|group| profile.group_title(&group.key)).collect();
    if groups.len() > MOST_CHOICES {
        titles.push(format!("[{}]", plural(groups.len() - MOST_CHOICES, noun)));
    }
    (titles, of_strand)
}

fn data(profile: &Profile, weight: Weight) -> Json {
    let mut notes =
        [profile.gaps.describe(), profile.path_caveats(), profile.cause_caveats()].concat();
    if weight == Weight::Latency {
        notes = profile.gaps.describe();
    }
    notes.extend(overhead_note(profile));
    let tree = capped_tree(profile, &mut notes);
    let nodes = (0..)
        .zip(&tree.nodes)
        .map(|(index, node)| ((node.parent, node.function, node.is_spawned), index))
        .collect();
    let (threads, thread_of) = choices(profile, Grouping::Thread, "other thread");
    let (tags, tag_of) = choices(profile, Grouping::Tag, "other tag");
    let whole = profile.whole_functions();
    let mut strands: IndexMap<_, StrandRows> = IndexMap::new();
    for (index, (_, strand)) in profile.strands.iter().enumerate() {
        strands
            .entry((thread_of[index], tag_of[index]))
            .or_insert_with(|| StrandRows { weight, ..StrandRows::default() })
            .add(profile, strand, &whole, &nodes);
    }
    let functions = profile.functions.iter().map(|function| {
        let instance = function.instance.as_ref().map(ToString::to_string);
        json!([
            function.without_instance().title(),
            function.location(),
            instance,
            function.file.to_string()
        ])
    });
    let sources = profile.sources.iter().map(|((file, line), text)| {
        (format!("{line}:{file}"), json!(text.with_spaces_for_tabs().to_string()))
    });
    let command =
        profile.sessions.iter().min_by_key(|session| session.started_ns).map(|session| {
            session.argv.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
        });
    let part_columns =
        [json!({"name": "part_tsub"}), json!({"name": "part_ttot", "isInclusive": true})];
    let part_columns = part_columns.into_iter().filter(|_| weight.is_part());
    json!({
        "title": command.filter(|command| !command.is_empty()).unwrap_or("Profile".into()),
        "sessions": profile.sessions.len(),
        "isPartial": !profile.partial_functions().is_empty(),
        "measure": weight.name(),
        "has": {"wall": profile.has(Measure::WallTotal), "cpu": profile.has(Measure::CpuTotal)},
        "columns": columns().map(|it| describe(profile, it)).chain(part_columns).collect::<Vec<_>>(),
        "notes": notes,
        "threads": threads,
        "tags": tags,
        "functions": functions.collect::<Vec<_>>(),
        "awaiting": profile.functions.iter().position(|it| it.kind == FunctionKind::Awaiting),
        "whole": whole,
        "sources": sources.collect::<serde_json::Map<_, _>>(),
        "parents": tree.nodes.iter().map(|node| node.parent as i32).collect::<Vec<_>>(),
        "frames": tree.nodes.iter().map(|node| node.function).collect::<Vec<_>>(),
        "strands": strands.into_iter().map(|(key, rows)| rows.into_json(key)).collect::<Vec<_>>(),
    })
}

/// The measures that each row has on the page: those that it draws, and the occasional ones.
fn columns() -> impl Iterator<Item = (Measure, Option<&'static str>)> {
    use Measure::*;
    let occasional = Measure::occasional(Kinds::FUNCTIONS).map(|(it, heading)| (it, Some(heading)));
    [Calls, WallOwn, CpuOwn, OnStack, CpuTotal].map(|it| (it, None)).into_iter().chain(occasional)
}

fn is_inclusive(measure: Measure) -> bool {
    matches!(STORED[measure.column()].combine, Combine::Inclusive(_))
}

fn describe(profile: &Profile, (measure, heading): (Measure, Option<&str>)) -> Json {
    json!({
        "name": measure.name(),
        "heading": heading,
        "isCount": measure.is_count(),
        "isMax": STORED[measure.column()].combine == Combine::Max,
        "isInclusive": is_inclusive(measure),
        "isAbsent": !profile.has(measure),
    })
}

fn capped_tree(profile: &Profile, notes: &mut Vec<String>) -> CallTree {
    let tree = CallTree::of(profile, &profile.strands);
    if tree.nodes.len() <= MOST_PATHS {
        return tree;
    }
    let mut sizes: Vec<u128> =
        tree.nodes.iter().map(|node| node.totals[Measure::OnStack]).collect();
    let least = *sizes.select_nth_unstable(tree.nodes.len() - MOST_PATHS).1;
    notes.push(format!(
        "the flame graph has the largest {} of {} paths; the rest count as their callers' own time",
        count(MOST_PATHS as u128),
        count(tree.nodes.len() as u128),
    ));
    tree.rebuild(|node, _| {
        if node.totals[Measure::OnStack] < least { Fate::Splice } else { Fate::Keep(node.function) }
    })
}

/// For each key, its totals as part of the whole, and what that leaves out of calls that are nested
/// in other strands.
type Sums = IndexMap<(FunctionId, u32), (Totals, Vec<(Kin, Totals)>), FxBuildHasher>;

#[derive(Default)]
struct StrandRows {
    /// What the page opens on. If that is a cause of waiting, it is a fourth measure there.
    weight: Weight,
    totals: Totals,
    functions: Sums,
    instances: Sums,
    edges: Sums,
    lines: Sums,
    /// By node: calls, and own time on each clock and by the weight.
    paths: IndexMap<u32, [u128; 4], FxBuildHasher>,
}

impl StrandRows {
    fn add(
        &mut self,
        profile: &Profile,
        strand: &Strand,
        whole: &[FunctionId],
        nodes: &FxHashMap<(u32, FunctionId, bool), u32>,
    ) {
        self.totals.add_record(&strand.figures, Level::Outermost);
        for (caller, record) in strand.calls() {
            let add = |sums: &mut Sums, key, level| {
                if level != Level::Uncounted {
                    let (in_whole, nested) = sums.entry(key).or_default();
                    in_whole.add_sparse(&record.figures, level);
                    if let Level::InOtherStrand(kin) = level {
                        let at = nested.iter().position(|it| it.0 == kin).unwrap_or(nested.len());
                        nested.resize_with(nested.len().max(at + 1), || (kin, Totals::default()));
                        nested[at].1.add_sparse(&record.figures, Level::Outermost);
                    }
                }
            };
            let function = whole[record.function as usize];
            add(&mut self.functions, (function, 0), record.nesting.function);
            if profile.function(record.function).instance.is_some() {
                add(&mut self.instances, (record.function, 0), record.nesting.instance);
            }
            if caller != NONE {
                add(&mut self.edges, (function, whole[caller as usize]), record.nesting.edge);
            }
        }
        for line in &strand.lines {
            let (totals, _) = self.lines.entry((line.function, line.number)).or_default();
            totals.add_record(&line.figures, Level::Outermost);
        }
        // Each path's node, and whether that is its own or stands in for one that was cut.
        let mut placed: Vec<(u32, bool)> = Vec::with_capacity(strand.paths.len());
        for path in &strand.paths {
            let (parent, is_exact) =
                placed.get(path.link as usize).copied().unwrap_or((NONE, true));
            let own = nodes
                .get(&(parent, path.function, profile.is_logical && path.branch != NONE))
                .filter(|_| is_exact);
            let node = own.copied().unwrap_or(parent);
            placed.push((node, own.is_some()));
            if node != NONE {
                let mut totals = Totals::default();
                totals.add_sparse(&path.figures, Level::Outermost);
                let calls = totals[Measure::Calls] * u128::from(own.is_some());
                let [wall, cpu, part] =
                    [Weight::Wall, Weight::Cpu, self.weight].map(|it| it.own(&totals));
                let sums = self.paths.entry(node).or_default();
                sums.iter_mut()
                    .zip([calls, wall, cpu, part])
                    .for_each(|(sum, figure)| *sum += figure);
            }
        }
    }

    /// A table's `rows` are a flat list of numbers: each has its key and its [`columns`]. Its
    /// `nested` are lists of a key, whether the surrounding calls share the thread and the tag, and
    /// what each inclusive column gains once those calls are left out.
    fn into_json(self, (thread, tag): (Option<usize>, Option<usize>)) -> Json {
        let number = |value: u128| u64::try_from(value).unwrap_or(u64::MAX);
        let (weight, is_part) = (self.weight, self.weight.is_part());
        let table = |sums: Sums| {
            let measures = || columns().map(|(measure, _)| measure);
            let (mut rows, mut nested) = (Vec::new(), Vec::new());
            for ((function, other), (whole, parts)) in sums {
                rows.extend([function, other].map(u64::from));
                rows.extend(measures().map(|it| number(whole[it])));
                rows.extend(
                    is_part
                        .then(|| [weight.own(&whole), weight.total(&whole)])
                        .into_iter()
                        .flatten()
                        .map(number),
                );
                for (kin, part) in parts {
                    let gains =
                        measures().filter(|&it| is_inclusive(it)).map(|it| number(part[it]));
                    let gains: Vec<_> =
                        gains.chain(is_part.then(|| number(weight.total(&part)))).collect();
                    nested.push(json!([function, other, kin.context, kin.tag, gains]));
                }
            }
            json!({"rows": rows, "nested": nested})
        };
        let paths = self
            .paths
            .into_iter()
            .flat_map(|(node, [calls, wall, cpu, part])| [node.into(), calls, wall, cpu, part]);
        json!({
            "thread": thread,
            "tag": tag,
            "wall": number(Weight::Wall.total(&self.totals)),
            "cpu": number(Weight::Cpu.total(&self.totals)),
            "part": number(weight.total(&self.totals)),
            "functions": table(self.functions),
            "instances": table(self.instances),
            "edges": table(self.edges),
            "lines": table(self.lines),
            "paths": paths.map(number).collect::<Vec<_>>(),
        })
    }
}
