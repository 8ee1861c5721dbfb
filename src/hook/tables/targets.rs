//! Code that is singled out: profiled line by line, or split by the instance that it runs on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::PyType;
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;
use yrs_model::{Function, Text};

use super::callbacks::Callback;
use crate::hook::cpython::objects::{class_attribute, mro, or_none, text, type_c_name};
use crate::hook::cpython::{door, strings};

/// For the command line, where the code has not been imported yet.
pub struct NamedTarget {
    pub module: Text,
    /// A function or a class; empty for the whole module.
    pub qualname: Text,
    pub was_used: AtomicBool,
}

impl NamedTarget {
    fn includes(&self, function: &Function) -> bool {
        let rest = function.qualname.as_bytes().strip_prefix(self.qualname.as_bytes());
        self.module == function.module
            && (self.qualname.is_empty() || matches!(rest, Some([] | [b'.', ..])))
    }
}

#[derive(Clone, Default)]
pub struct LineTargets {
    /// By address.
    pub codes: FxHashMap<usize, Arc<Py<PyAny>>>,
    pub named: Vec<Arc<NamedTarget>>,
}

impl LineTargets {
    pub fn is_empty(&self) -> bool {
        self.codes.is_empty() && self.named.is_empty()
    }

    pub fn includes(&self, code: &Bound<'_, PyAny>, function: &Function) -> bool {
        let named = self.named.iter().filter(|target| target.includes(function));
        named.inspect(|target| target.was_used.store(true, Relaxed)).count() > 0
            || self.codes.contains_key(&(code.as_ptr() as usize))
    }
}

pub enum Class {
    Object(door::ProgramObject<PyType>),
    /// For the command line, where the class has not been imported yet.
    Named {
        module: Text,
        qualname: Text,
    },
}

pub struct Rule {
    pub pattern: WildMatch,
    pub class: Class,
    pub label: Option<Arc<Callback>>,
    pub was_used: AtomicBool,
}

#[derive(Clone, Default)]
pub struct InstanceRules(pub Vec<Arc<Rule>>);

impl InstanceRules {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn may_split(&self, method: &Text) -> bool {
        self.0.iter().any(|rule| rule.pattern.matches(&method.to_unicode()))
    }

    /// The first rule that splits this method on this instance.
    pub fn find(&self, method: &Text, instance: &Bound<'_, PyAny>) -> Option<&Rule> {
        let class = instance.get_type();
        let member = mro(&class).find_map(|base| class_attribute(&base, &*method.to_unicode()));
        if member.is_some_and(|member| type_c_name(&member.get_type()) == b"staticmethod") {
            return None;
        }
        let matching = self.0.iter().filter(|rule| {
            rule.pattern.matches(&method.to_unicode()) && mro(&class).any(|c| rule.class.is(&c))
        });
        let used = matching.inspect(|rule| rule.was_used.store(true, Relaxed));
        used.reduce(|first, _| first).map(Arc::as_ref)
    }
}

impl Class {
    fn is(&self, class: &Bound<'_, PyType>) -> bool {
        match self {
            Self::Object(wanted) => class.is(&**wanted),
            Self::Named { module, qualname } => {
                let is = |name: Option<Bound<'_, PyAny>>, wanted: &Text| {
                    name.and_then(|name| text(&name)).as_ref() == Some(wanted)
                };
                qualname.as_bytes().ends_with(type_c_name(class))
                    && is(or_none(class.py(), class.qualname()).map(Bound::into_any), qualname)
                    && is(class_attribute(class, &strings().dunder_module), module)
            }
        }
    }
}
