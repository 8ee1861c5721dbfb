//! For formats that spell out every stack in full, and so grow with the square of the depth.

use std::io;

use yrs_model::{CallTree, Disposition, Function, FunctionId, Profile, Totals, Weight};

/// Calls below this depth become one marked frame.
const MOST_DEPTH: u32 = 1000;

/// The profile's functions, followed by the one that marks the cut.
pub fn frames(profile: &Profile) -> Vec<Function> {
    profile.functions.iter().cloned().chain([Function::overflow("[deeper calls]")]).collect()
}

/// Cuts the middle out of a long name, since a name is repeated for each stack that contains it.
pub fn shortened(text: String) -> String {
    const LONGEST: usize = 200;
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= LONGEST {
        return text;
    }
    let end = &characters[characters.len() - LONGEST / 2..];
    characters[..LONGEST / 2].iter().chain(&['.'; 3]).chain(end).collect()
}

pub fn weight_title(profile: &Profile, weight: Weight) -> String {
    let less = profile.overhead_taken_off().map_or("", |_| ", less the profiler's estimated cost");
    format!("{} time{less}", weight.name())
}

pub fn caveats(profile: &Profile) -> Vec<String> {
    let is_too_deep = profile.partitions.iter().any(|(_, partition)| {
        let mut depths: Vec<u32> = Vec::with_capacity(partition.paths.len());
        partition.paths.iter().any(|path| {
            depths.push(depths.get(path.link as usize).map_or(0, |depth| depth + 1));
            depths.last() >= Some(&MOST_DEPTH)
        })
    });
    let mut caveats = profile.path_caveats();
    if is_too_deep {
        caveats.push(format!("calls more than {MOST_DEPTH} deep are folded into one frame"));
    }
    caveats
}

/// A shallower tree, if this one is too deep. Its functions are indices into [`frames`].
pub fn cut(profile: &Profile, tree: &CallTree) -> Option<CallTree> {
    let marker = profile.functions.len() as FunctionId;
    tree.nodes.iter().any(|node| node.depth >= MOST_DEPTH).then(|| {
        tree.rebuild(|node, _| match node.depth {
            ..MOST_DEPTH => Disposition::Keep(node.function),
            MOST_DEPTH => Disposition::Keep(marker),
            _ => Disposition::Splice,
        })
    })
}

/// Visits each path, outermost function first, as indices into [`frames`].
pub fn for_each(
    profile: &Profile,
    tree: &CallTree,
    mut visit: impl FnMut(&[FunctionId], &Totals) -> io::Result<()>,
) -> io::Result<()> {
    let cut = cut(profile, tree);
    let mut stack = Vec::new();
    cut.as_ref().unwrap_or(tree).nodes.iter().try_for_each(|node| {
        stack.truncate(node.depth as usize);
        stack.push(node.function);
        visit(&stack, &node.totals)
    })
}
