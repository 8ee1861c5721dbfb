//! Finds the holder of what each thread waits for, and the deadlocks.

use super::sources::{AwaitTarget, Frame, HeldLock, Lock, ThreadActivity, ThreadSnapshot};

/// Threads are indices into the snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The holder, and the `with` statement that took the lock, if there is one.
    Known(usize, Option<Frame>),
    /// These threads are inside a `with` on the lock, but may have released it.
    Perhaps(Vec<usize>),
    /// The lock's owner ended without releasing it.
    Ended,
    Unknown,
}

pub fn holder(threads: &[ThreadSnapshot], waiter: usize) -> Holder {
    let known = |found: Option<usize>| found.map_or(Holder::Unknown, |at| Holder::Known(at, None));
    match &threads[waiter].doing {
        ThreadActivity::Gil(state_id) => known(
            threads.iter().position(|it| Some(it.state_id) == *state_id).filter(|&at| at != waiter),
        ),
        ThreadActivity::Lock { awaited: AwaitTarget::Thread(ident), .. } => {
            known(with_ident(threads, *ident))
        }
        ThreadActivity::Lock { awaited: AwaitTarget::Lock(lock), .. } => holder_of(threads, lock),
        _ => Holder::Unknown,
    }
}

fn with_ident(threads: &[ThreadSnapshot], ident: u64) -> Option<usize> {
    threads.iter().position(|it| it.ident == ident)
}

fn holder_of(threads: &[ThreadSnapshot], lock: &Lock) -> Holder {
    let claims: Vec<(usize, &HeldLock)> = (threads.iter().enumerate())
        .flat_map(|(at, thread)| thread.claims.iter().map(move |claim| (at, claim)))
        .filter(|(_, claim)| claim.lock == lock.address)
        .collect();
    if let Some(owner) = lock.owner {
        let statement = |at| claims.iter().find(|it| it.0 == at).map(|it| it.1.statement.clone());
        return with_ident(threads, owner)
            .map_or(Holder::Ended, |at| Holder::Known(at, statement(at)));
    }
    match claims[..] {
        [] => Holder::Unknown,
        // One thread can have several claims, since the import lock is reentrant.
        [(at, claim), ..] if claims.iter().all(|it| it.0 == at && !it.1.is_doubtful) => {
            Holder::Known(at, Some(claim.statement.clone()))
        }
        _ => Holder::Perhaps(claims.iter().map(|it| it.0).collect()),
    }
}

/// Cycles of threads, each waiting for the next with no timeout. A cycle starts with its oldest thread.
pub fn deadlocks(threads: &[ThreadSnapshot], holders: &[Holder]) -> Vec<Vec<usize>> {
    let next = |at: usize| match (&threads[at].doing, &holders[at]) {
        (ThreadActivity::Lock { has_timeout: false, .. }, Holder::Known(holder, _)) => {
            threads[at].is_still.then_some(*holder)
        }
        _ => None,
    };
    let cycle = |first: usize| {
        let mut cycle = vec![first];
        loop {
            match next(*cycle.last()?)? {
                holder if holder == first => return Some(cycle),
                holder if holder < first || cycle.len() > threads.len() => return None,
                holder => cycle.push(holder),
            }
        }
    };
    (0..threads.len()).filter_map(cycle).collect()
}
