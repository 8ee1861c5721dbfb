//! The page's list of functions, to which everything else in its data refers by index.

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use yrs_model::{Function, FunctionId, FunctionKind};

pub struct Functions {
    shown: Vec<Function>,
    ids: FxHashMap<Function, FunctionId>,
}

impl Functions {
    /// `shown` begins with the functions of `recorded`, whose names may have been marked as partial.
    pub fn new(recorded: &[Function], shown: Vec<Function>) -> Self {
        let ids = recorded.iter().chain(&shown[recorded.len()..]).cloned().zip(0..).collect();
        Self { shown, ids }
    }

    /// Adds a function that has no calls in the profile, such as a holder or a folded library.
    pub fn id(&mut self, function: &Function) -> FunctionId {
        *self.ids.entry(function.clone()).or_insert_with(|| {
            self.shown.push(function.clone());
            self.shown.len() as FunctionId - 1
        })
    }

    /// `whole` gives the function that each instance's part of a method belongs to, for as many as were recorded.
    pub fn to_json(&self, whole: &[FunctionId]) -> Json {
        let describe = |(id, function): (FunctionId, &Function)| {
            json!({
                "name": function.without_instance().title(),
                "place": function.location(),
                "instance": function.instance.as_ref().map(ToString::to_string),
                "whole": whole.get(id as usize).unwrap_or(&id),
                "file": function.file.to_string(),
                "module": function.module.to_string(),
                "isLibrary": function.is_library(),
                "isCode": function.is_code(),
                "isOperation": function.is_operation(),
                "isAwaiting": function.kind == FunctionKind::Awaiting,
            })
        };
        (0..).zip(&self.shown).map(describe).collect()
    }
}
