//! What is asked for, and what has been learnt about the program. Nothing here knows of threads.

mod builtin_cache;
#[cfg_attr(not(Py_3_12), allow(dead_code))]
mod call_statistics;
mod callbacks;
mod code_cache;
mod folding;
mod frame_owners;
mod greenlets;
mod instances;
mod operations;
mod options;
mod shared;
mod spawns;
mod subscription;
mod targets;

pub use builtin_cache::BuiltinCache;
pub use callbacks::{Answers, Callback, Callbacks, parse_tag};
pub use code_cache::{CodeInfo, Slots, Traits};
pub use frame_owners::FrameOwner;
pub use greenlets::{Greenlet, Greenlets};
pub use operations::FrameKind;
pub use options::{Extent, HookKind, Options};
pub use shared::Tables;
pub use subscription::{PROGRAM, Settings, SubscriberKind, Subscription};
pub use targets::{Class, InstanceRules, LineTargets, NamedTarget, Rule};
