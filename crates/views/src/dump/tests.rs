use super::locks::Holder;
use super::*;

/// A thread that is inside a `with` on each lock in `held`, and blocked on the lock `wanted`.
fn thread(ident: u64, held: &[usize], wanted: usize) -> ThreadSnapshot {
    let claim = |&lock| HeldLock { lock, statement: Frame::default(), is_doubtful: false };
    let awaited = AwaitTarget::Lock(Lock { address: wanted, ..Lock::default() });
    ThreadSnapshot {
        ident,
        state_id: ident,
        doing: ThreadActivity::Lock { awaited, has_timeout: false },
        claims: held.iter().map(claim).collect(),
        is_still: true,
        ..ThreadSnapshot::default()
    }
}

fn deadlocks(snapshot: &[ThreadSnapshot]) -> Vec<Vec<usize>> {
    Dump::new(snapshot.to_vec(), None).deadlocks
}

#[test]
fn a_cycle_leaves_out_those_that_only_queue_behind_it() {
    let snapshot =
        [thread(1, &[], 20), thread(2, &[20], 40), thread(3, &[30], 20), thread(4, &[40], 30)];
    assert_eq!(deadlocks(&snapshot), [[1, 3, 2]]);
    assert_eq!(deadlocks(&[thread(1, &[10], 10), thread(2, &[20], 20)]), [[0], [1]]);
}

#[test]
fn any_doubt_breaks_a_cycle() {
    let doubts: [fn(&mut Vec<ThreadSnapshot>); 5] = [
        |snapshot| snapshot[0].is_still = false,
        |snapshot| snapshot[0].claims[0].is_doubtful = true,
        |snapshot| snapshot[0].claims.clear(),
        |snapshot| {
            snapshot.push(ThreadSnapshot { doing: ThreadActivity::Sleep, ..thread(3, &[10], 0) })
        },
        |snapshot| {
            if let ThreadActivity::Lock { has_timeout, .. } = &mut snapshot[0].doing {
                *has_timeout = true;
            }
        },
    ];
    let cycle = vec![thread(1, &[10], 20), thread(2, &[20], 10)];
    assert_eq!(deadlocks(&cycle), [[0, 1]]);
    for doubt in doubts {
        let mut snapshot = cycle.clone();
        doubt(&mut snapshot);
        assert!(deadlocks(&snapshot).is_empty());
    }
}

#[test]
fn an_owner_counts_for_more_than_a_with() {
    let waiter = |owner| {
        let awaited = AwaitTarget::Lock(Lock { address: 10, name: None, owner: Some(owner) });
        ThreadSnapshot {
            doing: ThreadActivity::Lock { awaited, has_timeout: false },
            ..thread(1, &[], 0)
        }
    };
    let holder = |owner| {
        let snapshot = vec![waiter(owner), thread(2, &[10], 0), thread(3, &[], 0)];
        Dump::new(snapshot, None).threads.remove(0).holder
    };
    assert_eq!([holder(3), holder(4)], [Holder::Known(2, None), Holder::Ended]);
}

#[test]
fn a_time_is_given_only_to_the_call_that_was_seen() {
    let frames = (1..=4).map(|at| ((at, at), Frame::default())).collect();
    let snapshot = vec![ThreadSnapshot { frames, ..thread(1, &[], 0) }];
    let records = |now: u64, last_began| {
        let call = |(at, began)| RecordedCall {
            addresses: (at, at),
            began,
            open_for: Span::Exactly(now - began),
        };
        let calls = [(2, 10), (3, 30), (4, last_began)].map(call).into();
        let threads = vec![RecordedThread { state_id: 1, calls, ..RecordedThread::default() }];
        Records { threads, ..Records::default() }
    };
    let dump = Dump::new(snapshot, Some([records(90, 80), records(100, 95)]));
    let times: Vec<_> = dump.threads[0].stack.iter().map(|it| it.1).collect();
    let wanted = [Some(Span::AtLeast(90)), Some(Span::Exactly(90)), Some(Span::Exactly(70)), None];
    assert_eq!(times, wanted);
}
