//! The `yrs show` commands that reports suggest.

/// The arguments that load the same work again.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// The files, with every option that chooses among their work but `--tag`. Quoted for a shell.
    pub arguments: String,
    pub tag: Option<String>,
}

impl Inputs {
    /// For the `command` field of a finding whose profile has not come from a file.
    pub fn some_file() -> Self {
        Self { arguments: "FILE".into(), tag: None }
    }

    pub(crate) fn with_option(&self, name: &str, value: &str) -> Self {
        Self { arguments: format!("{} {}", self.arguments, option(name, value)), ..self.clone() }
    }

    pub(crate) fn with_tag(&self, title: String) -> Self {
        Self { tag: Some(title), ..self.clone() }
    }

    pub(crate) fn show(&self, view: &str) -> String {
        let tag = self.tag.as_ref().map(|it| format!(" {}", option("tag", it)));
        format!("yrs show {}{} {view}", self.arguments, tag.unwrap_or_default())
    }
}

/// An option with its value, quoted for a POSIX shell if need be.
pub(crate) fn option(name: &str, value: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_.:/".contains(c);
    match !value.is_empty() && value.chars().all(is_plain) {
        true => format!("--{name} {value}"),
        false => format!("--{name}='{}'", value.replace('\'', r"'\''")),
    }
}
