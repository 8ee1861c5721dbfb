//! The summary and the notices. They go where the user's stdout and stderr went when the run began,
//! and never to anything that the program has put in their place.

use std::time::Duration;

use super::plan::plan;
use crate::text::Text;

/// How long a notice waits for a reader who has stopped reading.
const PATIENCE: Duration = Duration::from_secs(1);

/// Says whether it reached the user. A slow reader is waited for until `is_hurried`.
pub fn print(text: &str, is_hurried: fn() -> bool) -> bool {
    let (text, gives_up) = (encoded(text), |waited| waited > PATIENCE && is_hurried());
    [&plan().stdout, &plan().stderr].into_iter().any(|it| it.write(text.as_bytes(), gives_up))
}

pub fn notify(message: impl AsRef<str>) {
    notify_verbatim(&encoded(&format!("yrs: {}\n", Text::from(message.as_ref()))));
}

/// Signal-safe.
pub fn notify_verbatim(line: &str) {
    let write = |stream: &crate::system::streams::Stream| {
        stream.write(line.as_bytes(), |waited| waited > PATIENCE)
    };
    // Stdout is ours to write on only if the user has asked for a summary there.
    let _ = write(&plan().stderr) || plan().output.is_printed() && write(&plan().stdout);
}

fn encoded(text: &str) -> String {
    let escape = |c: char| match c as u32 {
        ..0x80 => c.to_string(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code @ ..0x10000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    if plan().is_utf8 { text.to_owned() } else { text.chars().map(escape).collect() }
}
