//! What a dump is made from. Times are nanoseconds up to the reading.

use serde::{Deserialize, Serialize};
use yrs_model::text::Text;
use yrs_model::{Function, Tag};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub qualname: Text,
    pub file: Text,
    pub module: Text,
    /// The one that it is on.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doing {
    #[default]
    Running,
    /// With the holder's state id.
    Gil(Option<u64>),
    Lock {
        awaited: Awaited,
        has_timeout: bool,
    },
    Sleep,
    /// With the system call's name.
    Io(Option<String>),
    /// The kernel would not say in what.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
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
    /// What the waiting code calls it.
    pub name: Option<Text>,
    /// An `RLock` knows its owner's ident. A `Lock` knows of none.
    pub owner: Option<u64>,
}

/// A thread is inside a `with` on a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub lock: usize,
    pub statement: Frame,
    /// Whether the code that is running inside it releases locks by hand.
    pub is_doubtful: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SeenThread {
    pub state_id: u64,
    pub ident: u64,
    pub native_id: u32,
    pub name: Option<Text>,
    /// Outermost first.
    pub frames: Vec<(Addresses, Frame)>,
    /// Whether it has further calls, which changed too fast to be read.
    pub is_cut_short: bool,
    pub doing: Doing,
    pub claims: Vec<Claim>,
    /// Whether it was blocked from before the first thread was read until after the last.
    pub is_still: bool,
}

/// The first thread is the oldest.
pub type RemoteSnapshot = Vec<SeenThread>;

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
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RecordedCall {
    pub addresses: Addresses,
    /// Tells it from an earlier call at the same addresses.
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
    /// Since its last call or return.
    pub quiet_for: Option<u64>,
    /// The name of the cause of a wait that is being timed, and its length.
    pub wait: Option<(String, Span)>,
}

/// A task that is awaiting, or a greenlet that is switched out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suspended {
    pub is_greenlet: bool,
    pub thread_name: Text,
    pub labels: DumpLabels,
    /// Outermost first, and without lines. Empty if its start was not seen.
    pub started_by: Vec<Frame>,
    pub calls: Vec<(Frame, Span)>,
    pub suspended_for: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub threads: Vec<RecordedThread>,
    /// The longest suspended come first.
    pub suspended: Vec<Suspended>,
    pub suspended_left_out: usize,
}
