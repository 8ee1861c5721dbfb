//! What is asked for, and what has been learnt about the program. Nothing here knows of threads.

mod builtin_cache;
#[cfg_attr(not(Py_3_12), allow(dead_code))]
mod call_statistics;
mod callbacks;
mod code_cache;
mod folding;
mod greenlets;
mod instance_rules;
mod instances;
mod line_targets;
mod options;
mod shared;
mod spawns;
mod subscription;
mod traits;

pub use builtin_cache::BuiltinCache;
pub use callbacks::{Answers, Callback, Callbacks, parse_tag};
pub use code_cache::{CodeInfo, Slots};
pub use greenlets::{Greenlet, Greenlets};
pub use instance_rules::{Class, InstanceRules, Rule};
pub use line_targets::{LineTargets, NamedTarget};
pub use options::{Extent, HookKind, Options};
pub use shared::Tables;
pub use subscription::{PROGRAM, Settings, SubscriberKind, Subscription};
pub use traits::Traits;
