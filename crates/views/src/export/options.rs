//! What a user may choose about an export.

use yrs_model::Weight;

use crate::shell::Inputs;

pub struct Options {
    pub weight: Weight,
    /// Whether the profiler's own cost is left in.
    pub is_raw: bool,
    /// What loads the profile again. Without it, a report suggests no commands.
    pub inputs: Option<Inputs>,
}

impl Options {
    pub fn new(weight: Weight) -> Self {
        Self { weight, is_raw: false, inputs: None }
    }
}
