//! Exact arithmetic on a fake clock, and agreement with a naive reference.

mod breakdown;
mod brief;
mod buffer;
mod causes;
mod exact;
mod latency;
mod operations;
mod overhead;
mod parking;
mod parts;
mod recycling;
mod reference;
mod remote_subscribers;
mod rig;
mod scenes;
