//! What a row is about: a Python function, a builtin or a probe.

use std::hash::{Hash, Hasher};

use crate::Text;

/// An index into a table of functions.
pub type FunctionId = u32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FunctionKind {
    #[default]
    Python,
    Builtin,
    Probe,
    /// Stands in for the paths that did not fit the budget.
    Overflow,
    /// A frame of logical paths and of the timeline. See [`Function::operation`].
    Operation,
    /// Stands for awaiting, in the graph of latency. It is never saved.
    Awaiting,
    /// Stands for time in another tag's blocks, in the graph of latency. It is never saved.
    InnerTag,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub kind: FunctionKind,
    /// For a builtin, its module's name.
    pub file: Text,
    pub line: u32,
    pub qualname: Text,
    /// The importable name of the module; empty if unknown.
    pub module: Text,
    /// The instance's label, if this is the part of a method that ran on one instance.
    pub instance: Option<Text>,
    /// Defined in a class without `self` as its first parameter. yappi omits the class from such names.
    pub lacks_self: bool,
}

impl Function {
    /// The module of the code that Jinja generates. That has the template's file, but not its lines.
    pub const JINJA_TEMPLATE: &str = "jinja2.<template>";

    pub fn builtin(module: Text, name: Text) -> Self {
        let (kind, file) = (FunctionKind::Builtin, module.clone());
        Self { kind, file, line: 0, qualname: name, module, ..Self::default() }
    }

    pub fn probe(name: Text) -> Self {
        let file = "<probe>".into();
        Self { kind: FunctionKind::Probe, file, qualname: name, ..Self::default() }
    }

    pub fn overflow(name: &str) -> Self {
        Self { kind: FunctionKind::Overflow, qualname: name.into(), ..Self::default() }
    }

    /// One file can be imported under several names, so the module only tells functions apart
    /// when they have no real file, as generated methods do not.
    pub fn identity(&self) -> impl Hash + Ord {
        let module = (self.file.starts_with("<") || self.is_operation()).then_some(&self.module);
        (self.kind, &self.file, self.line, &self.qualname, module, &self.instance)
    }

    pub fn is_python(&self) -> bool {
        self.kind == FunctionKind::Python
    }

    /// False for synthetic nodes, which the program did not run.
    pub fn is_code(&self) -> bool {
        matches!(self.kind, FunctionKind::Python | FunctionKind::Builtin | FunctionKind::Probe)
    }

    /// Whether this is a module's top-level code.
    pub fn is_module(&self) -> bool {
        self.is_python() && self.qualname.as_bytes() == b"<module>"
    }

    /// Whether this is a part of another function's source that Python runs as a function.
    pub fn is_comprehension(&self) -> bool {
        let name = self.qualname.as_bytes();
        name.ends_with(b"comp>") || name.ends_with(b"<genexpr>")
    }

    /// Whether the code was compiled from a string. Frozen modules do not count.
    pub fn is_from_string(&self) -> bool {
        self.file.starts_with("<") && !self.file.starts_with("<frozen ")
    }

    /// Whether the function is part of the interpreter's import machinery.
    pub fn is_importer(&self) -> bool {
        self.file.starts_with("<frozen importlib._bootstrap")
            || self.file.starts_with("<frozen zipimport")
    }

    /// The module's name, or the file's if the module is unknown.
    pub fn module_title(&self) -> String {
        if self.module.is_empty() { self.short_file() } else { self.module.clone() }.to_string()
    }

    /// The top-level package. Other profilers' files name no modules, so there the path decides.
    pub fn package(&self) -> String {
        let first = |name: &str| name.split(['.', '/']).next().unwrap_or_default().to_owned();
        if !self.is_code() || self.kind == FunctionKind::Probe {
            return format!("({})", self.location());
        } else if self.is_importer() {
            return "importlib".into();
        } else if !self.module.is_empty() {
            return first(&self.module.to_string());
        }
        let path = self.file.to_string().replace('\\', "/");
        let in_python_lib = || Some(path.rsplit_once("/python3.")?.1.split_once('/')?.1);
        let in_folder = |folder| Some(path.rsplit_once(folder)?.1);
        let frozen = path.strip_prefix("<frozen ").map(|it| it.trim_end_matches('>'));
        let rest = in_folder("-packages/").or_else(in_python_lib).or(frozen).or(in_folder("/"));
        first(rest.unwrap_or(&path))
    }

    /// The name of the node that replaces consecutive frames of this package, such as `[json]`.
    pub fn package_title(&self) -> String {
        format!("[{}]", self.package())
    }

    pub fn without_instance(&self) -> Self {
        Self { instance: None, ..self.clone() }
    }

    pub fn name(&self) -> Text {
        if self.is_python() { self.qualname.after_last("<locals>.") } else { self.qualname.clone() }
    }

    /// yappi's name for the function, when called on an instance of the class that defines it.
    pub fn yappi_name(&self) -> Text {
        let name = self.name();
        let mut dots = (0..name.as_bytes().len()).rev().filter(|&at| name.as_bytes()[at] == b'.');
        let cut = dots.nth(usize::from(!self.lacks_self)).filter(|_| self.is_python());
        cut.map_or(name.clone(), |at| Text::new(&name.as_bytes()[at + 1..]))
    }

    pub fn full_name(&self) -> Text {
        self.in_full(self.name())
    }

    /// Qualifies `name` with this function's file and line, as yappi's `full_name` does.
    pub fn in_full(&self, name: Text) -> Text {
        let file = self.file.as_bytes();
        match self.kind {
            FunctionKind::Builtin => Text::join(&[file, b".", name.as_bytes()]),
            FunctionKind::Operation => Text::join(&[self.module.as_bytes(), b" ", name.as_bytes()]),
            _ => Text::join(&[file, format!(":{} ", self.line).as_bytes(), name.as_bytes()]),
        }
    }

    /// The name for reports: escaped, with the instance if there is one.
    pub fn title(&self) -> String {
        if self.is_operation() {
            return self.operation_title();
        }
        let has_module = self.kind == FunctionKind::Builtin && self.file.as_bytes() != b"builtins";
        let module = if has_module { format!("{}.", self.file) } else { String::new() };
        match &self.instance {
            Some(instance) => format!("{module}{} [{instance}]", self.name()),
            None => format!("{module}{}", self.name()),
        }
    }

    /// A short location: the path from the top-level package down, and the line.
    pub fn location(&self) -> String {
        match self.kind {
            FunctionKind::Python => format!("{}:{}", self.short_file(), self.line),
            FunctionKind::Builtin => "builtin".into(),
            FunctionKind::Probe => "probe".into(),
            FunctionKind::Overflow => "folded".into(),
            FunctionKind::Operation => self.module.to_string(),
            FunctionKind::Awaiting => "suspended".into(),
            FunctionKind::InnerTag => "under another tag".into(),
        }
    }

    pub fn short_file(&self) -> Text {
        let dots = self.module.as_bytes().iter().filter(|&&byte| byte == b'.').count();
        let path = self.file.as_bytes();
        let folders = dots + usize::from(path.ends_with(b"__init__.py"));
        let mut separators = (0..path.len()).rev().filter(|&at| b"/\\".contains(&path[at]));
        separators.nth(folders).map_or_else(|| self.file.clone(), |at| Text::new(&path[at + 1..]))
    }

    /// Whether the function is from the standard library, an installed package or its launcher script, or
    /// generated code. Judged from the path alone, because a profile is often read on another machine.
    pub fn is_library(&self) -> bool {
        let path = self.file.to_unicode().replace('\\', "/");
        let mut splits = path.split("/python3").zip(path.split("/python3").skip(1));
        let in_python_lib = splits.any(|(before, after)| {
            after.starts_with('.') && (before.ends_with("/lib") || before.ends_with("/lib64"))
        });
        // Includes frozen modules. Code from `-c` or a notebook has no file either, but is the user's.
        let is_generated =
            self.is_python() && path.starts_with('<') && self.module.as_bytes() != b"__main__";
        let is_template = self.module.as_bytes() == Self::JINJA_TEMPLATE.as_bytes();
        let is_launcher = self.qualname.as_bytes() == b"<module>"
            && path.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
        self.kind == FunctionKind::Builtin
            || is_launcher
            || path.ends_with(".exe/__main__.py")
            || in_python_lib
            || is_generated
            || is_template
            || path.contains("/Lib/")
            || self.is_installed()
    }

    pub fn is_installed(&self) -> bool {
        let path = self.file.to_unicode().replace('\\', "/");
        ["/site-packages/", "/dist-packages/"].iter().any(|folder| path.contains(folder))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
