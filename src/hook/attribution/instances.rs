//! Splits methods by the instance that they run on, without keeping any instance alive.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyType, PyWeakrefReference};
use rustc_hash::{FxBuildHasher, FxHashMap};
use wildmatch::WildMatch;

use super::callbacks::Callback;
use super::engine::engine;
use super::interpreter::State;
use super::objects::{
    class_attribute, class_name, lineage, names, or_none, text, type_c_name, weak_reference,
};
use super::refresh::Active;
use crate::profile::{Function, FunctionId};
use crate::recorder::{Callee, table_bytes};
use crate::text::Text;

/// How long a thread waits for another to finish labelling an instance before doing so itself.
const LABEL_PATIENCE: Duration = Duration::from_millis(500);

pub enum Class {
    Object(Py<PyType>),
    /// For the command line, where the class has not been imported yet.
    Named {
        module: Text,
        qualname: Text,
    },
}

pub struct Rule {
    pub pattern: WildMatch,
    pub class: Class,
    pub was_used: AtomicBool,
}

#[derive(Default)]
pub struct InstanceRules {
    pub rules: Vec<Rule>,
    pub label: Option<Arc<Callback>>,
}

impl InstanceRules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn may_split(&self, method: &Text) -> bool {
        self.rules.iter().any(|rule| rule.pattern.matches(&method.to_unicode()))
    }

    fn splits(&self, method: &Text, instance: &Bound<'_, PyAny>) -> bool {
        let class = instance.get_type();
        let member = lineage(&class).find_map(|base| class_attribute(&base, &*method.to_unicode()));
        if member.is_some_and(|member| type_c_name(&member.get_type()) == b"staticmethod") {
            return false;
        }
        let mut matching = self.rules.iter().filter(|rule| {
            rule.pattern.matches(&method.to_unicode()) && lineage(&class).any(|c| rule.class.is(&c))
        });
        matching.by_ref().inspect(|rule| rule.was_used.store(true, Relaxed)).count() > 0
    }
}

impl Class {
    fn is(&self, class: &Bound<'_, PyType>) -> bool {
        match self {
            Self::Object(wanted) => class.is(wanted),
            Self::Named { module, qualname } => {
                let is = |name: Option<Bound<'_, PyAny>>, wanted: &Text| {
                    name.and_then(|name| text(&name)).as_ref() == Some(wanted)
                };
                qualname.as_bytes().ends_with(type_c_name(class))
                    && is(or_none(class.py(), class.qualname()).map(Bound::into_any), qualname)
                    && is(class_attribute(class, &names().dunder_module), module)
            }
        }
    }
}

struct Instance {
    /// `None` where the class allows none; its finalizer tells us instead.
    alive: Option<Py<PyWeakrefReference>>,
    label: OnceLock<Text>,
    /// What each method is booked to on this instance.
    sites: Mutex<FxHashMap<FunctionId, FunctionId>>,
}

impl Instance {
    fn is_alive(&self, py: Python<'_>) -> bool {
        self.alive.as_ref().is_none_or(|weak| weak.bind(py).upgrade().is_some())
    }

    fn release(self: Arc<Self>, py: Python<'_>) {
        Arc::into_inner(self)
            .and_then(|it| it.alive)
            .into_iter()
            .for_each(|weak| weak.drop_ref(py));
    }
}

#[derive(Default)]
pub struct Instances {
    by_address: DashMap<usize, Arc<Instance>, FxBuildHasher>,
    /// How many of each class have been given a default label.
    ordinals: DashMap<Text, u64, FxBuildHasher>,
    next_sweep: AtomicUsize,
    added: AtomicUsize,
}

impl Instances {
    fn known(&self, object: &Bound<'_, PyAny>) -> Option<Arc<Instance>> {
        let address = object.as_ptr() as usize;
        let instance = self.by_address.get(&address)?.clone();
        if instance.is_alive(object.py()) {
            return Some(instance);
        }
        self.forget(object.py(), address, instance);
        None
    }

    fn forget(&self, py: Python<'_>, address: usize, instance: Arc<Instance>) {
        self.by_address.remove_if(&address, |_, found| Arc::ptr_eq(found, &instance));
        instance.release(py);
    }

    /// Gives the record, and whether this call created it.
    fn add(&self, object: &Bound<'_, PyAny>) -> Option<(Arc<Instance>, bool)> {
        let alive = weak_reference(object);
        if alive.is_none() && !finalizers::watch(object) {
            return None;
        }
        self.sweep(object.py());
        let new = Arc::new(Instance { alive, label: OnceLock::new(), sites: Mutex::default() });
        let kept = self.by_address.entry(object.as_ptr() as usize).or_insert(new.clone()).clone();
        let is_new = Arc::ptr_eq(&kept, &new);
        new.release(object.py());
        Some((kept, is_new))
    }

    /// Drops the records of dead instances, each time that the table may have doubled.
    fn sweep(&self, py: Python<'_>) {
        let added = self.added.fetch_add(1, Relaxed);
        if added < self.next_sweep.load(Relaxed) {
            return;
        }
        let all: Vec<_> =
            self.by_address.iter().map(|it| (*it.key(), it.value().clone())).collect();
        for (address, instance) in all.into_iter().filter(|(_, it)| !it.is_alive(py)) {
            self.forget(py, address, instance);
        }
        self.next_sweep.store(added + self.by_address.len().max(256), Relaxed);
    }

    fn default_label(&self, object: &Bound<'_, PyAny>) -> Text {
        let class = class_name(object);
        let ordinal = *self.ordinals.entry(class.clone()).and_modify(|n| *n += 1).or_insert(1);
        Text::join(&[class.as_bytes(), format!("#{ordinal}").as_bytes()])
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<(usize, usize, Instance, [u64; 16])>(self.by_address.capacity())
    }
}

/// What a call of `function` on `receiver` is booked to.
pub fn callee(
    state: State<'_>,
    active: &Active,
    function: FunctionId,
    receiver: Option<Bound<'_, PyAny>>,
) -> Callee {
    let site = receiver.and_then(|receiver| site(state, active, function, &receiver));
    Callee { function, site: site.unwrap_or(function) }
}

fn site(
    state: State<'_>,
    active: &Active,
    function: FunctionId,
    object: &Bound<'_, PyAny>,
) -> Option<FunctionId> {
    let (instances, rules) = (&active.session.instances, &active.options.instances);
    let known = instances.known(object);
    if let Some(site) = known.as_ref().and_then(|it| it.sites.lock().get(&function).copied()) {
        return Some(site);
    }
    let whole = active.session.ledger.functions.get(function);
    let method = whole.qualname.after_last(".");
    // The attributes that a label function reads do not exist yet.
    let is_too_early = rules.label.is_some() && known.is_none() && method.as_bytes() == b"__init__";
    if is_too_early || !rules.splits(&method, object) {
        return None;
    }
    let (instance, is_new) = known.map(|it| (it, false)).or_else(|| instances.add(object))?;
    let deadline = Instant::now() + LABEL_PATIENCE;
    while !is_new && instance.label.get().is_none() && Instant::now() < deadline {
        state.py.detach(|| std::thread::sleep(Duration::from_micros(50)));
    }
    let label = instance.label.get().cloned().unwrap_or_else(|| {
        let chosen =
            rules.label.as_ref().and_then(|label| label.call(state, Some(object), "a str", text));
        instance
            .label
            .get_or_init(|| chosen.unwrap_or_else(|| instances.default_label(object)))
            .clone()
    });
    let site = active.session.ledger.functions.intern(Function { instance: Some(label), ..whole });
    instance.sites.lock().insert(function, site);
    Some(site)
}

/// Notices the end of instances whose `__slots__` leave no room for a weak reference, by giving
/// their class a C-level finalizer. Python code cannot see it, and it calls any that was there.
mod finalizers {
    use super::*;

    /// The finalizer that each such class had. A class at a reused address overwrites its entry.
    static REPLACED: Mutex<Option<FxHashMap<usize, ffi::destructor>>> = Mutex::new(None);

    pub fn watch(object: &Bound<'_, PyAny>) -> bool {
        let class = object.get_type();
        let class = class.as_type_ptr();
        // SAFETY: the object keeps its class alive. Only classes made by `class` statements are
        // changed: those are mutable, and their deallocator calls `tp_finalize` once, first.
        unsafe {
            let flags = ffi::PyType_GetFlags(class);
            let is_plain =
                flags & ffi::Py_TPFLAGS_HEAPTYPE != 0 && flags & ffi::Py_TPFLAGS_IMMUTABLETYPE == 0;
            if !is_plain || ffi::PyObject_GC_IsFinalized(object.as_ptr()) != 0 {
                return false;
            }
            let mut replaced = REPLACED.lock();
            let is = |ours: ffi::destructor| {
                (*class).tp_finalize.is_some_and(|it| std::ptr::fn_addr_eq(it, ours))
            };
            match (*class).tp_finalize {
                _ if is(forget) || is(finalize_and_forget) => {}
                None => (*class).tp_finalize = Some(forget),
                Some(theirs) => {
                    replaced.get_or_insert_default().insert(class as usize, theirs);
                    (*class).tp_finalize = Some(finalize_and_forget);
                }
            }
        }
        true
    }

    unsafe extern "C" fn forget(object: *mut PyObject) {
        crate::hook::contain(|| {
            if let Some(session) = &engine().current.lock().session {
                session
                    .instances
                    .by_address
                    .remove_if(&(object as usize), |_, it| it.alive.is_none());
            }
        });
    }

    unsafe extern "C" fn finalize_and_forget(object: *mut PyObject) {
        // SAFETY: the interpreter calls a finalizer with a live object, whose classes are alive.
        unsafe {
            let classes = std::iter::successors(ffi::Py_TYPE(object).as_ref(), |class| {
                class.tp_base.as_ref()
            });
            let find = |class: &ffi::PyTypeObject| {
                REPLACED.lock().as_ref()?.get(&(&raw const *class as usize)).copied()
            };
            if let Some(theirs) = classes.into_iter().find_map(find) {
                theirs(object);
            }
            forget(object);
        }
    }
}
