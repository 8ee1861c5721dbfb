//! speedscope's format: one weighted profile for each thread.

use std::io::Write;

use serde_json::json;
use yrs_model::{CallTree, Function, Grouping, Profile, Result, Weight};

use super::stacks;

pub fn write(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    profile.require_paths()?;
    let frame =
        |it: &Function| json!({"name": it.title(), "file": it.file.to_string(), "line": it.line});
    let frames: Vec<_> = stacks::frames(profile).iter().map(frame).collect();
    write!(
        out,
        r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"yappi_rs","name":"{}","shared":{},"profiles":["#,
        stacks::weight_title(profile, weight),
        json!({"frames": frames}),
    )?;
    for (index, thread) in profile.groups(Grouping::Thread).iter().enumerate() {
        let partitions = thread.partitions.iter().map(|&at| &profile.partitions[at as usize]);
        let tree = CallTree::of(profile, partitions).trimmed(profile);
        let (separator, name) =
            (if index == 0 { "" } else { "," }, json!(profile.group_title(&thread.key)));
        write!(
            out,
            r#"{separator}{{"type":"sampled","name":{name},"unit":"nanoseconds","startValue":0,"endValue":{},"samples":["#,
            tree.total(weight),
        )?;
        let mut weights = Vec::new();
        stacks::for_each(profile, &tree, |stack, totals| {
            if weight.own(totals) > 0 {
                out.write_all(if weights.is_empty() { b"" } else { b"," })?;
                serde_json::to_writer(&mut *out, stack)?;
                weights.push(weight.own(totals));
            }
            Ok(())
        })?;
        write!(out, r#"],"weights":{weights:?}}}"#)?;
    }
    Ok(writeln!(out, "]}}")?)
}
