//! Finds among the running frames what the recorder cannot know of an operation's caller.

use yrs_model::operations::TemplateLine;
use yrs_model::{Function, FunctionId};

use crate::hook::attribution::Active;
use crate::hook::cpython::lookups::{Object, part};
use crate::hook::cpython::objects::{function_globals, item, text, wide_int};
use crate::hook::cpython::stack_traces::own_line_of;
use crate::hook::cpython::{Frame, State, strings};
use crate::hook::events::learning;
use crate::hook::tables::{FrameKind, Traits};

/// Innermost first.
fn frames<'py>(
    state: State<'py>,
    active: &Active,
) -> impl Iterator<Item = (Frame<'py>, FunctionId, FrameKind)> {
    state.frames().filter(|it| it.has_function()).filter_map(move |frame| {
        let info = learning::of_frame(state, active, frame)
            .filter(|it| !it.traits().has(Traits::MUTES))?;
        let (id, tables) = (Some(info.function()).filter(|&it| it != 0)?, &active.tables);
        let known = tables.operations.frames.get(&id).map(|it| *it);
        let learn = || {
            *tables
                .operations
                .frames
                .entry(id)
                .or_insert(kind_of(&tables.catalog.functions.get(id)))
        };
        Some((frame, id, known.unwrap_or_else(learn)))
    })
}

fn kind_of(function: &Function) -> FrameKind {
    match (function.module.as_bytes(), function.qualname.as_bytes()) {
        (b"django.template.base", b"Node.render_annotated") => FrameKind::DjangoNode,
        (module, _) if module == Function::JINJA_TEMPLATE.as_bytes() => FrameKind::JinjaTemplate,
        _ if function.is_library() || function.is_comprehension() => FrameKind::Other,
        _ => FrameKind::Users,
    }
}

/// The user's innermost function, and its line or zero.
pub fn users_function(state: State<'_>, active: &Active) -> Option<(FunctionId, u32)> {
    let (frame, function, _) = frames(state, active).find(|it| it.2 == FrameKind::Users)?;
    Some((function, own_line_of(active.thread.state_address, frame.activation()).unwrap_or(0)))
}

pub fn template(state: State<'_>, active: &Active) -> Option<TemplateLine> {
    frames(state, active).find_map(|(frame, _, kind)| match kind {
        FrameKind::DjangoNode => of_django_node(&frame.first_argument()?),
        FrameKind::JinjaTemplate => {
            let globals = function_globals(frame.function()?.cast().ok()?);
            of_jinja_code(&globals, own_line_of(active.thread.state_address, frame.activation())?)
        }
        FrameKind::Users | FrameKind::Other => None,
    })
}

fn template_line(name: Option<Object<'_>>, line: u32) -> TemplateLine {
    TemplateLine { name: name.as_ref().and_then(text).unwrap_or("<template>".into()), line }
}

fn of_django_node(node: &Object<'_>) -> Option<TemplateLine> {
    let line = wide_int(&part(&part(node, "token")?, "lineno")?)?.try_into().ok()?;
    Some(template_line(part(node, "origin").and_then(|it| part(&it, "template_name")), line))
}

/// Jinja keeps pairs of a template's line and the generated line, as `1=12&2=15`.
fn of_jinja_code(globals: &Object<'_>, generated_line: u32) -> Option<TemplateLine> {
    let pairs = text(&item(globals, &strings().debug_info)?)?.to_string();
    let line = pairs.rsplit('&').find_map(|pair| {
        let (line, generated) = pair.split_once('=')?;
        (generated.parse::<u32>().ok()? <= generated_line).then(|| line.parse().ok())?
    });
    Some(template_line(item(globals, &strings().name), line.unwrap_or(1)))
}
