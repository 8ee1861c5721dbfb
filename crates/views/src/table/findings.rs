//! Findings as text.

use super::Style;
use crate::findings::Finding;
use crate::shell::Inputs;

/// The widest that findings are wrapped to, since longer lines are hard to read.
const WIDEST: usize = 100;

/// A numbered list. If `inputs` is given, each finding is followed by its `yrs show` command.
pub fn list(findings: &[Finding], inputs: Option<&Inputs>, style: Style) -> String {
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
