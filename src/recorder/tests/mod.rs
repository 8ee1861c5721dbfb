//! Exact arithmetic on a fake clock, and agreement with a naive reference.

mod exact;
mod reference;
mod rig;
