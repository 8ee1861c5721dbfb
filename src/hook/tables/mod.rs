//! What is asked for, and what has been learnt about the program. Nothing here knows of threads.

mod builtin_cache;
mod callbacks;
mod code_cache;
mod folding;
mod greenlets;
mod instance_rules;
mod instances;
mod lease;
mod line_targets;
mod options;
mod shared;
mod spawns;
mod traits;
#[cfg_attr(not(Py_3_12), allow(dead_code))]
mod trials;

pub use builtin_cache::BuiltinCache;
pub use callbacks::{Answers, Callback, Callbacks, parse_tag};
pub use code_cache::{CodeInfo, Slots};
pub use greenlets::{Greenlet, Greenlets};
pub use instance_rules::{Class, InstanceRules, Rule};
pub use lease::{Lease, PROGRAM, Settings, SubscriberKind};
pub use line_targets::{LineTargets, NamedTarget};
pub use options::{Extent, HookKind, Options};
pub use shared::Tables;
pub use traits::Traits;
