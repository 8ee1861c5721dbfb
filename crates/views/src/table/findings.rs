//! Findings as text.

use super::Style;
use crate::findings::Finding;

/// Stands for the file in a command, where the profile has not come from one.
pub const SOME_FILE: &str = "FILE";
/// A wide terminal's lines would be too long to read.
const WIDEST: usize = 100;

/// Each is numbered, and followed by its command if there are `inputs` for one.
pub fn list(findings: &[Finding], inputs: Option<&str>, style: Style) -> String {
    let width = style.width.map_or(usize::MAX, |it| it.min(WIDEST));
    let each = |(number, finding): (usize, &Finding)| {
        let first = format!("{number}. ");
        let options = textwrap::Options::new(width)
            .initial_indent(&first)
            .subsequent_indent("   ")
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        let sentence = style.heading(&textwrap::fill(&finding.text, options));
        let command = inputs.map(|it| format!("   $ {}\n", finding.command(it)));
        format!("{sentence}\n{}", command.unwrap_or_default())
    };
    (1..).zip(findings).map(each).collect()
}
