//! A dump as JSON, which `yappi_rs/schema.json` describes.

use serde_json::{Value as Json, json};
use yrs_model::{Text, seconds};

use super::locks::Holder;
use super::model::{Dump, Thread};
use super::sources::{AwaitTarget, DumpLabels, Frame, Span, Suspended, ThreadActivity};
use crate::export::json::{VERSION, printable, tag};

fn text(text: &Text) -> Json {
    json!(text.to_unicode())
}

fn span(span: Option<Span>) -> Json {
    let Some(span) = span else { return Json::Null };
    let bound = match span {
        Span::Exactly(_) => "exact",
        Span::AtLeast(_) => "lower",
        Span::AtMost(_) => "upper",
    };
    json!({"seconds": seconds(span.nanoseconds().into()), "bound": bound})
}

fn frame(frame: &Frame, open_for: Option<Span>) -> Json {
    json!({
        "name": text(&frame.function().name()),
        "module": text(&frame.file),
        "module_name": (!frame.module.is_empty()).then(|| text(&frame.module)),
        "lineno": frame.line,
        "open_for": span(open_for),
    })
}

fn operation(labels: &DumpLabels) -> Option<Json> {
    labels
        .operation
        .as_ref()
        .map(|(kind, its_text)| json!({"kind": text(kind), "text": text(its_text)}))
}

fn waits_for(dump: &Dump, thread: &Thread) -> Json {
    let name = |at: &usize| text(&dump.threads[*at].name);
    let (kind, what, has_timeout) = match &thread.doing {
        ThreadActivity::Running | ThreadActivity::Sleep | ThreadActivity::Blocked => {
            return Json::Null;
        }
        ThreadActivity::Gil(_) => ("gil", None, None),
        ThreadActivity::Io(call) => ("call", call.as_deref().map(Text::from), None),
        ThreadActivity::Lock { awaited, has_timeout } => match awaited {
            AwaitTarget::Lock(lock) => ("lock", lock.name.clone(), Some(has_timeout)),
            AwaitTarget::Thread(_) => ("thread", None, Some(has_timeout)),
            AwaitTarget::Signal => ("signal", None, Some(has_timeout)),
            AwaitTarget::Unknown => ("unknown", None, Some(has_timeout)),
        },
    };
    let (holder, taken_at, possible) = match &thread.holder {
        Holder::Known(at, statement) => (Some(name(at)), statement.as_ref(), Vec::new()),
        Holder::Perhaps(threads) => (None, None, threads.iter().map(name).collect()),
        Holder::Ended | Holder::Unknown => (None, None, Vec::new()),
    };
    json!({
        "kind": kind,
        "name": what.as_ref().map(text),
        "has_timeout": has_timeout,
        "holder": holder,
        "taken_at": taken_at.map(|it| frame(it, None)),
        "possible_holders": possible,
        "holder_has_ended": thread.holder == Holder::Ended,
    })
}

fn thread(dump: &Dump, thread: &Thread) -> Json {
    json!({
        "thread_name": text(&thread.name),
        "native_id": thread.native_id,
        "state": thread.doing.name(),
        "state_for": span(thread.doing_for),
        "waits_for": waits_for(dump, thread),
        "tag": thread.labels.tag.as_ref().map(tag),
        "request": thread.labels.request.as_ref().map(text),
        "operation": operation(&thread.labels),
        "stack": thread.stack.iter().map(|(it, open)| frame(it, *open)).collect::<Json>(),
        "is_cut_short": thread.is_cut_short,
    })
}

fn task(task: &Suspended) -> Json {
    json!({
        "kind": if task.is_greenlet { "greenlet" } else { "task" },
        "thread_name": text(&task.thread_name),
        "suspended_for": span(task.suspended_for.map(Span::Exactly)),
        "tag": task.labels.tag.as_ref().map(tag),
        "request": task.labels.request.as_ref().map(text),
        "operation": operation(&task.labels),
        "started_by": task.started_by.iter().map(|it| frame(it, None)).collect::<Json>(),
        "stack": task.calls.iter().map(|(it, open)| frame(it, *open)).collect::<Json>(),
    })
}

fn process(dump: &Dump) -> Json {
    let name = |&at: &usize| text(&dump.threads[at].name);
    let names = |cycle: &Vec<usize>| cycle.iter().map(name).collect::<Json>();
    json!({
        "kind": "dump",
        "version": VERSION,
        "pid": dump.pid,
        "command": text(&dump.command),
        "is_recording": dump.is_recording,
        "threads": dump.threads.iter().map(|it| thread(dump, it)).collect::<Json>(),
        "deadlocks": dump.deadlocks.iter().map(names).collect::<Json>(),
        "tasks": dump.suspended.iter().map(task).collect::<Json>(),
        "notes": dump.notes,
        "workers": dump.workers.iter().map(process).collect::<Json>(),
    })
}

pub fn render(dump: &Dump) -> String {
    printable(&process(dump)) + "\n"
}
