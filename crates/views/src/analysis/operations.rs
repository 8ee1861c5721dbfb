//! An operation's row as fields, which Python's rows and the JSON share.

use yrs_model::{Function, OperationRow, Profile, Text};

use super::sheet::Value;

/// The user's function that spent the most on the operation, with the line of the call in place of its first.
fn caller(profile: &Profile, row: &OperationRow) -> Option<Function> {
    Some(Function { line: row.line?, ..profile.function(row.caller).without_instance() })
}

/// Where an operation was made, for a sentence or a table.
pub fn place(profile: &Profile, row: &OperationRow) -> String {
    let caller = caller(profile, row).map(|it| format!("{} {}", it.title(), it.location()));
    Vec::from_iter(caller.into_iter().chain(row.template.as_ref().map(ToString::to_string)))
        .join(", ")
}

pub fn fields(profile: &Profile, row: &OperationRow) -> Vec<(&'static str, Value)> {
    let (operation, caller) = (profile.function(row.function), caller(profile, row));
    let text = |text: Option<Text>| text.map_or(Value::Absent, Value::Text);
    let measures = OperationRow::MEASURES.map(|it| {
        (
            it.name(),
            Value::of_measure(&row.totals, it.name(), profile.clock).unwrap_or(Value::Absent),
        )
    });
    let template = row
        .template
        .as_ref()
        .map(|it| Text::join(&[it.name.as_bytes(), format!(":{}", it.line).as_bytes()]));
    let names = [
        ("kind", Value::Text(operation.module.clone())),
        ("text", Value::Text(operation.qualname.clone())),
        ("peer", text(row.peer.clone())),
    ];
    let place = [
        ("function", text(caller.as_ref().map(Function::name))),
        ("module", text(caller.map(|it| it.file))),
        ("lineno", row.line.map_or(Value::Absent, |it| Value::Int(it.into()))),
        ("template", text(template)),
    ];
    names.into_iter().chain(measures).chain(place).collect()
}
