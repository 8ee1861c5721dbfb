//! Operations: calls to something outside the process. Their texts are made here, with every value taken out.

pub mod names;
pub mod sql;
mod sums;

pub use sums::{OperationKey, OperationSums, Operations, TemplateLine};

use crate::{Function, FunctionKind, Text};

/// A longer text loses its middle.
const MOST_CHARACTERS: usize = 1000;
const MOST_IN_TITLE: usize = 160;
/// A longer list of columns is left out of a title.
const MOST_IN_COLUMNS: usize = 30;

pub const SQL: &str = "sql";
pub const HTTP: &str = "http";
pub const REDIS: &str = "redis";
pub const PROCESS: &str = "process";
pub const DNS: &str = "dns";
pub const BUILT_IN_KINDS: [&str; 5] = [SQL, HTTP, REDIS, PROCESS, DNS];

fn shortened(text: &str, most: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= most {
        return text.into();
    }
    let (start, end) = (&characters[..most * 2 / 3], &characters[characters.len() - most / 4..]);
    format!("{} ... {}", String::from_iter(start), String::from_iter(end))
}

fn without_columns(statement: &str) -> Option<String> {
    let (verb, rest) =
        statement.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("select"))?;
    let is_from = |at: &usize| {
        let depth = |bracket| rest[..*at].matches(bracket).count();
        depth('(') == depth(')')
    };
    let from = rest.to_ascii_lowercase().match_indices(" from ").map(|it| it.0).find(is_from)?;
    (from > MOST_IN_COLUMNS).then(|| format!("{verb} ...{}", &rest[from..]))
}

impl Function {
    /// The frame of an operation. It has the text as its name, the kind as its module, and the peer as its file.
    pub fn operation(kind: &str, text: &str, peer: &str) -> Self {
        let is_long = kind == SQL && text.len() > MOST_CHARACTERS;
        let brief = is_long.then(|| without_columns(text)).flatten();
        Self {
            kind: FunctionKind::Operation,
            qualname: shortened(brief.as_deref().unwrap_or(text), MOST_CHARACTERS).into(),
            module: shortened(kind, MOST_IN_TITLE).into(),
            file: shortened(peer, MOST_IN_TITLE).into(),
            ..Self::default()
        }
    }

    pub fn is_operation(&self) -> bool {
        self.kind == FunctionKind::Operation
    }

    pub fn has_built_in_kind(&self) -> bool {
        BUILT_IN_KINDS.iter().any(|it| it.as_bytes() == self.module.as_bytes())
    }

    pub fn is_query(&self) -> bool {
        self.is_operation() && self.module.as_bytes() == SQL.as_bytes()
    }

    /// An operation's text, short enough for a sentence.
    pub(crate) fn operation_title(&self) -> String {
        let text = self.qualname.to_unicode();
        let brief = self.is_query().then(|| without_columns(&text)).flatten();
        Text::from(shortened(brief.as_deref().unwrap_or(&text), MOST_IN_TITLE)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_statement_keeps_its_table_and_its_condition() {
        let columns = |count| vec!["(SELECT é FROM b)"; count].join(", ");
        let of = |count| {
            Function::operation(SQL, &format!("SELECT {} FROM a WHERE id = ?", columns(count)), "")
        };
        assert_eq!(of(1).title(), "SELECT (SELECT é FROM b) FROM a WHERE id = ?");
        assert_eq!(of(3).title(), "SELECT ... FROM a WHERE id = ?");
        assert!(of(3).qualname.to_string().contains(&columns(3)));
        assert_eq!(of(100).qualname.to_string(), "SELECT ... FROM a WHERE id = ?");
        assert!(
            Function::operation("x", &"é".repeat(9999), "").qualname.to_string().chars().count()
                <= MOST_CHARACTERS
        );
    }
}
