//! The inputs of a dump. Times are nanoseconds, up to the moment of reading.

use serde::{Deserialize, Serialize};
use yrs_model::{Function, Tag, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub qualname: Text,
    pub file: Text,
    pub module: Text,
    /// The line that the frame is executing.
    pub line: Option<u32>,
}

impl Frame {
    pub fn of(function: Function, line: Option<u32>) -> Self {
        Self { qualname: function.qualname, file: function.file, module: function.module, line }
    }

    pub fn function(&self) -> Function {
        let Self { qualname, file, module, line } = self.clone();
        Function { qualname, file, module, line: line.unwrap_or(0), ..Function::default() }
    }
}

/// The addresses of a frame and of its code.
pub type Addresses = (usize, usize);

/// Outermost first.
pub type Stack = Vec<(Addresses, Frame)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadActivity {
    #[default]
    Running,
    /// Waiting for the GIL, with the holder's thread state id.
    Gil(Option<u64>),
    Lock {
        awaited: AwaitTarget,
        has_timeout: bool,
    },
    Sleep,
    /// In a system call, with the call's name.
    Io(Option<String>),
    /// Blocked, but the kernel did not say in which call.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AwaitTarget {
    Lock(Lock),
    /// The end of the thread that has this ident.
    Thread(u64),
    /// An event, a queue or the like, which nobody holds.
    Signal,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub address: usize,
    /// The lock's name in the waiting code.
    pub name: Option<Text>,
    /// The owning thread's ident. Only an `RLock` records one.
    pub owner: Option<u64>,
}

/// A thread is inside a `with` on a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLock {
    pub lock: usize,
    pub statement: Frame,
    /// Whether the code running inside the `with` releases locks explicitly, so may have released this one.
    pub is_doubtful: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadSnapshot {
    pub state_id: u64,
    pub ident: u64,
    pub native_id: u32,
    pub name: Option<Text>,
    pub frames: Stack,
    /// Whether the stack has more frames, which changed too fast to be read.
    pub is_cut_short: bool,
    pub doing: ThreadActivity,
    pub claims: Vec<HeldLock>,
    /// Whether the thread stayed blocked from before the first thread was read until after the last.
    pub is_still: bool,
    /// The tasks of its asyncio loop that stayed suspended in one place meanwhile, if those were asked for.
    pub tasks: Vec<Stack>,
    pub has_more_tasks: bool,
}

/// The first thread is the oldest.
pub type RemoteSnapshot = Vec<ThreadSnapshot>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Span {
    Exactly(u64),
    AtLeast(u64),
    AtMost(u64),
}

impl Span {
    pub fn nanoseconds(self) -> u64 {
        let (Self::Exactly(time) | Self::AtLeast(time) | Self::AtMost(time)) = self;
        time
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DumpLabels {
    pub tag: Option<Tag>,
    /// The method and path. A request has no tag until its response begins.
    pub request: Option<Text>,
    /// The kind and the text of the operation that the work is in.
    pub operation: Option<(Text, Text)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RecordedCall {
    pub addresses: Addresses,
    /// The start time, which tells this call from an earlier one at the same addresses.
    pub began: u64,
    pub open_for: Span,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordedThread {
    pub state_id: u64,
    pub name: Text,
    pub labels: DumpLabels,
    /// Outermost first.
    pub calls: Vec<RecordedCall>,
    /// The time since the thread's last call or return.
    pub quiet_for: Option<u64>,
    /// The name of the cause of a wait that is being timed, and its length.
    pub wait: Option<(String, Span)>,
}

/// A task that is awaiting, or a greenlet that is switched out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Suspended {
    pub is_greenlet: bool,
    pub thread_name: Text,
    pub labels: DumpLabels,
    /// The call path that started the work: outermost first, without lines. Empty if the start was not seen.
    pub started_by: Vec<Frame>,
    pub calls: Vec<(Frame, Option<Span>)>,
    /// Those of the calls, by which the work is recognized in a snapshot.
    pub addresses: Vec<Addresses>,
    /// `None` if it has had no recorded step.
    pub suspended_for: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub threads: Vec<RecordedThread>,
    /// The longest suspended come first.
    pub suspended: Vec<Suspended>,
    pub suspended_left_out: usize,
}
