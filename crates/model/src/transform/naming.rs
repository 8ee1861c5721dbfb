//! Matching by name. A pattern is a glob on plain names, and also matches exactly what a report prints.

use wildmatch::WildMatch;

use crate::{Function, Profile, Session, Tag, Text};

pub const UNTAGGED: &str = "(untagged)";

#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    glob: WildMatch,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), glob: WildMatch::new(text) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn fits(&self, name: &Text) -> bool {
        self.glob.matches(&name.to_unicode()) || self.text == name.to_string()
    }

    pub fn names_function(&self, function: &Function) -> bool {
        let (name, title, place) = (function.name(), function.title(), function.location());
        let dotted = Text::join(&[function.module.as_bytes(), b".", name.as_bytes()]);
        let plain =
            [name.after_last("."), name, function.qualname.clone(), function.full_name(), dotted];
        let text = self.text.strip_prefix("-> ").unwrap_or(&self.text);
        let titles = [format!("{title} ({place})"), title, function.without_instance().title()];
        plain.iter().any(|it| self.fits(it))
            || titles.iter().any(|it| it == text)
            || function.is_python() && text == place
            || function.is_module() && text == function.module_title()
            || text.starts_with('[') && text == function.package_title()
    }

    pub fn names_thread(&self, profile: &Profile, context: u32) -> bool {
        self.fits(&profile.context(context).thread_name)
            || self.text == profile.context_title(context)
            || self.text == profile.numbered_context_title(context)
    }

    pub fn names_process(&self, session: &Session) -> bool {
        [session.pid.to_string(), session.id.to_string(), session.title()].contains(&self.text)
            || [session.program(), session.command()].iter().any(|it| self.fits(it))
    }

    pub fn is_title_of(&self, tag: Option<&Tag>) -> bool {
        tag.map_or(self.text == UNTAGGED, |it| it.to_string() == self.text)
    }

    /// Whether the pattern, with or without surrounding quotes, is exactly the tag's text.
    pub fn is_text_of(&self, tag: &Tag) -> bool {
        let quoted = self.text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let is_it = |text: &str| *tag == Tag::Text(text.into());
        is_it(&self.text) || quoted.is_some_and(is_it)
    }

    pub fn fits_tag(&self, tag: &Tag) -> bool {
        match tag {
            Tag::Int(number) => self.glob.matches(&number.to_string()),
            Tag::Text(text) => self.fits(text),
        }
    }
}
