//! What the recorders add to a dump. It needs no GIL.

use std::cmp::Reverse;

use yrs_model::{ContextId, FunctionId, Result, Text};
use yrs_recorder::{Labels, OpenCall, SuspendedWork};
use yrs_system::linux::memory::Memory;
use yrs_views::dump::{DumpLabels, Frame, RecordedCall, RecordedThread, Records, Span, Suspended};

use crate::hook::cpython::remote::{Frames, request_line};
use crate::hook::cpython::{Access, DetachedReader};
use crate::hook::state::{Recording, Store, Thread, engine, may_be_running};

const MOST_SUSPENDED: usize = 10_000;

/// `None` if nothing is being recorded.
pub fn records(with_suspended: bool) -> Result<Option<Records>> {
    let Some(store) = may_be_running().then(|| engine().store()).flatten() else { return Ok(None) };
    let detached_reader = DetachedReader::acquire()?;
    let (mut threads, mut absent) = (Vec::new(), Vec::new());
    for thread in store.threads().iter().filter(|it| !it.has_ended()) {
        thread.cell.visit(Access::Detached(&detached_reader), |live| {
            if let Some(recording) = live.recording_in(&store.tables)
                && !recording.recorder().sums.is_paused()
            {
                let wall = recording.visit(|it| it.now().1.wall);
                threads.push(describe_thread(&store, thread, recording, wall));
                if with_suspended {
                    let recorder = recording.recorder();
                    let works = recorder.suspended_work(wall).into_iter();
                    absent.extend(works.map(|it| (recorder.operation_in(&it.calls), it)));
                }
            }
        });
    }
    drop(detached_reader);
    absent.sort_by_key(|it| Reverse(it.1.suspended_for));
    let suspended_left_out = absent.len().saturating_sub(MOST_SUSPENDED);
    absent.truncate(MOST_SUSPENDED);
    let mut frames = Frames::new(Memory::own());
    let suspended = absent
        .iter()
        .map(|(operation, it)| describe_absent(&store, it, *operation, &mut frames))
        .collect();
    Ok(Some(Records { threads, suspended, suspended_left_out }))
}

fn name(store: &Store, context: ContextId) -> Text {
    store.tables.catalog.contexts.get(&context).map(|it| it.thread_name.clone()).unwrap_or_default()
}

fn labels(store: &Store, labels: &Labels, operation: Option<FunctionId>) -> DumpLabels {
    let request = labels.captures().filter(|it| it.is_open()).find_map(|it| it.description());
    DumpLabels {
        tag: labels.effective_tag().cloned(),
        request: request.and_then(|it| request_line(Memory::own(), it)),
        operation: operation
            .map(|id| store.tables.catalog.functions.get(id))
            .map(|it| (it.module, it.qualname)),
    }
}

fn span(time: u64, began_earlier: bool) -> Span {
    if began_earlier { Span::AtLeast(time) } else { Span::Exactly(time) }
}

fn describe_thread(
    store: &Store,
    thread: &Thread,
    recording: &mut Recording,
    wall: u64,
) -> RecordedThread {
    let quiet_for = recording.last_event().map(|then| wall.saturating_sub(then));
    let wait = thread.waits.as_ref().and_then(|it| it.present_wait());
    let recorder = recording.recorder();
    let call = |it: &OpenCall| RecordedCall {
        addresses: (it.activation.frame, it.activation.code),
        began: it.began,
        open_for: span(it.elapsed, it.is_older),
    };
    let calls = recorder.open_calls(wall);
    RecordedThread {
        state_id: thread.state_id,
        name: name(store, thread.context),
        labels: labels(store, &recorder.sums.current().labels, recorder.operation_in(&calls)),
        calls: calls.iter().map(call).collect(),
        quiet_for,
        wait: wait.map(|it| (it.cause.name().into(), span(it.time, it.is_presumed))),
    }
}

fn describe_absent(
    store: &Store,
    absent: &SuspendedWork,
    operation: Option<FunctionId>,
    frames: &mut Frames,
) -> Suspended {
    let frame = |id: FunctionId, line| Frame::of(store.tables.catalog.functions.get(id), line);
    let call = |it: &OpenCall| {
        let line = frames.line((it.activation.frame, it.activation.code));
        (frame(it.function, line), Some(span(it.elapsed, it.is_older)))
    };
    Suspended {
        is_greenlet: absent.is_greenlet,
        thread_name: name(store, absent.context),
        labels: labels(store, &absent.labels, operation),
        started_by: absent.started_by.iter().map(|&id| frame(id, None)).collect(),
        calls: absent.calls.iter().map(call).collect(),
        addresses: absent
            .calls
            .iter()
            .map(|it| (it.activation.frame, it.activation.code))
            .collect(),
        suspended_for: Some(absent.suspended_for),
    }
}
