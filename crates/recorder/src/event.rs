//! The events that a thread buffers, so that the hook need only note them and read the clock.

use yrs_model::FunctionId;

use yrs_system::clock::SHORT_GAP_NS;
use yrs_system::cold_false;

use crate::Activation;

/// Only awaits and resumptions may take the last places, so that an await chain is seldom cut in two.
const KEPT_FOR_CHAINS: usize = 24;
/// If a coroutine suspends or resumes later than this after its neighbour in a chain, code has run in between.
const LONGEST_PASSING_NS: u64 = 2_000;
const FIRST_CAPACITY: usize = 32;
/// A larger buffer is a little faster, but the time to apply it would show in the length of a call.
const MOST_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum EventKind {
    /// A call of an ordinary function.
    Call,
    /// A return or an unwinding.
    Exit,
    /// A first step.
    StartGenerator,
    StartCoroutine,
    /// A later step of a call that no other thread's recorder has as suspended.
    ResumeGenerator,
    ResumeCoroutine,
    Yield,
    /// A coroutine suspends. It awaits nothing but its next turn.
    AwaitTurn,
    /// A coroutine suspends to await anything else.
    AwaitOther,
    /// The `contextvars` context has changed. This is noticed at the next event, so it has no time of its own.
    ContextChange,
}

impl EventKind {
    #[inline(always)]
    pub fn start(awaits: bool) -> Self {
        if awaits { Self::StartCoroutine } else { Self::StartGenerator }
    }

    #[inline(always)]
    pub fn resume(awaits: bool) -> Self {
        if awaits { Self::ResumeCoroutine } else { Self::ResumeGenerator }
    }

    #[inline(always)]
    pub fn is_await(self) -> bool {
        matches!(self, Self::AwaitTurn | Self::AwaitOther)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub kind: EventKind,
    /// Only for the kinds that begin a call or a step.
    pub function: FunctionId,
    pub at: Activation,
}

impl Event {
    /// For the kinds that have no function.
    #[inline(always)]
    pub fn of(kind: EventKind, at: Activation) -> Self {
        Self { kind, function: 0, at }
    }
}

#[derive(Clone, Copy, Default)]
pub struct BufferedEvent {
    /// From the lowest bits up: the gap, the kind and the function. As one word, they take the hook one store.
    word: u64,
    pub at: Activation,
}

const _: () = assert!(SHORT_GAP_NS <= u16::MAX as u64);

impl BufferedEvent {
    /// The gap must be short.
    #[inline(always)]
    pub fn new(Event { kind, function, at }: Event, gap: u64) -> Self {
        Self { word: gap | (kind as u64) << 16 | u64::from(function) << 32, at }
    }

    /// The nanoseconds since the previous event, for all of which the thread was on the CPU.
    #[inline(always)]
    pub fn gap(&self) -> u64 {
        (self.word as u16).into()
    }

    /// Whether the event may be the same `await` or resumption as the previous one, passed on to the next coroutine.
    #[inline(always)]
    pub fn follows_at_once(&self) -> bool {
        self.gap() <= LONGEST_PASSING_NS
    }

    #[inline(always)]
    pub fn is(&self, kind: EventKind) -> bool {
        (self.word >> 16) as u16 == kind as u16
    }

    #[inline(always)]
    pub fn is_await(&self) -> bool {
        self.is(EventKind::AwaitOther) || self.is(EventKind::AwaitTurn)
    }

    #[inline(always)]
    pub fn kind(&self) -> EventKind {
        use EventKind::*;
        match (self.word >> 16) as u16 {
            0 => Call,
            1 => Exit,
            2 => StartGenerator,
            3 => StartCoroutine,
            4 => ResumeGenerator,
            5 => ResumeCoroutine,
            6 => Yield,
            7 => AwaitTurn,
            8 => AwaitOther,
            _ => ContextChange,
        }
    }

    #[inline(always)]
    pub fn function(&self) -> FunctionId {
        (self.word >> 32) as FunctionId
    }
}

#[derive(Default)]
pub struct EventBuffer {
    len: usize,
    /// The length from which only the events of await chains are taken.
    limit: usize,
    /// It grows as it fills, so that a thread with few events has a small one.
    slots: Box<[BufferedEvent]>,
}

impl EventBuffer {
    #[inline(always)]
    pub fn events(&self) -> &[BufferedEvent] {
        &self.slots[..self.len]
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn latest(&self) -> Option<&BufferedEvent> {
        self.slots.get(self.len.wrapping_sub(1))
    }

    /// The number of events from this call's beginning on, and the time from there to the last. `None` unless the
    /// call is recent, and has only made ordinary calls.
    pub fn since_call(&self, at: Activation) -> Option<(u64, u64)> {
        const MOST_EVENTS: usize = 64;
        let latest = self.events().iter().rev().take(MOST_EVENTS);
        let mut time = 0;
        for (count, event) in
            (1..).zip(latest.take_while(|it| it.is(EventKind::Call) || it.is(EventKind::Exit)))
        {
            if event.at == at {
                return event.is(EventKind::Call).then_some((count, time));
            }
            time += event.gap();
        }
        None
    }

    /// Does nothing, and gives `false`, if there is no room.
    #[inline(always)]
    pub fn push(&mut self, event: Event, gap: u64) -> bool {
        let kind = event.kind;
        let is_allowed =
            self.len < self.limit || kind.is_await() || kind == EventKind::ResumeCoroutine;
        let Some(slot) = self.slots.get_mut(self.len).filter(|_| is_allowed) else {
            return cold_false();
        };
        *slot = BufferedEvent::new(event, gap);
        self.len += 1;
        true
    }

    /// Afterwards there is room for any event.
    #[inline(always)]
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.len) >= self.limit && self.slots.len() < MOST_CAPACITY {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        let capacity = FIRST_CAPACITY.max(2 * self.slots.len());
        (self.slots, self.limit) =
            (vec![BufferedEvent::default(); capacity].into(), capacity - KEPT_FOR_CHAINS);
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }
}

#[cfg(test)]
mod tests {
    use super::EventKind::*;
    use super::*;

    #[test]
    fn an_event_is_read_as_it_was_buffered() {
        let steps = [StartGenerator, StartCoroutine, ResumeGenerator, ResumeCoroutine];
        for kind in
            [Call, Exit, Yield, AwaitTurn, AwaitOther, ContextChange].into_iter().chain(steps)
        {
            let event = Event { kind, function: FunctionId::MAX, at: Activation::default() };
            let it = BufferedEvent::new(event, SHORT_GAP_NS);
            assert_eq!((it.kind(), it.function(), it.gap()), (kind, FunctionId::MAX, SHORT_GAP_NS));
        }
    }
}
