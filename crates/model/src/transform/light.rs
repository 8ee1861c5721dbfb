//! Finds and marks the functions that light mode stopped timing.

use std::sync::Arc;

use crate::{Partial, PartialFunctions, Profile, Text};

const MARK: &[u8] = b" [partial]";

impl Profile {
    pub fn partial_functions(&self) -> PartialFunctions {
        let mut all = PartialFunctions::default();
        for session in &self.sessions {
            all.add(&session.partial);
        }
        all
    }

    /// A lookup of whether a function's row is partial. It also accepts [`NONE`](crate::NONE).
    pub fn partial_by_id(&self) -> impl Fn(u32) -> Partial {
        let all = self.partial_functions();
        let functions = self.functions.iter().take_while(|_| !all.is_empty());
        let are_partial: Vec<_> = functions.map(|it| all.has(it)).collect();
        let otherwise = if self.is_sampled() { Partial::Sample } else { Partial::Nothing };
        move |id| match are_partial.get(id as usize) {
            Some(true) => Partial::Everything,
            _ => otherwise,
        }
    }

    /// Appends ` [partial]` to those functions' names, for formats that have no field for it.
    pub fn with_partial_in_names(self: Arc<Self>, all: &PartialFunctions) -> Arc<Self> {
        if all.is_empty() {
            return self;
        }
        let mut named = Arc::unwrap_or_clone(self);
        for function in named.functions.iter_mut().filter(|it| all.has(it)) {
            function.qualname = Text::join(&[function.qualname.as_bytes(), MARK]);
        }
        named.into()
    }

    /// Undoes [`Self::with_partial_in_names`], after reading such a format.
    pub fn find_partial_in_names(&mut self) {
        self.find_sampled_in_names();
        let mut all = PartialFunctions::default();
        for function in &mut self.functions {
            if let Some(name) = function.qualname.as_bytes().strip_suffix(MARK) {
                function.qualname = Text::new(name);
                all.insert(function.clone());
            }
        }
        for session in &mut self.sessions {
            session.partial.add(&all);
        }
        if !all.is_empty() {
            self.gaps.note(PartialFunctions::NOTE);
        }
    }
}
