//! The summary and the notices. They go where the user's stdout and stderr went when the run began,
//! and never to anything that the program has put in their place.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use yrs_model::Text;
use yrs_system::streams::Stream;

use super::plan::{Output, plan};

/// How long we wait for a reader who has stopped reading, and may be waiting for us to exit.
const TIMEOUT: Duration = Duration::from_secs(1);
const SHORT_TIMEOUT: Duration = Duration::from_millis(50);

static USES_SHORT_TIMEOUT: AtomicBool = AtomicBool::new(false);

/// Signal-safe.
pub fn use_short_timeout(is_short: bool) {
    USES_SHORT_TIMEOUT.store(is_short, Relaxed);
}

/// A reader that has taken part of the text, as a pager does, gets unlimited time for the rest.
fn write(stream: &Stream, text: &str) -> bool {
    let gives_up = |waited, has_begun: bool| match USES_SHORT_TIMEOUT.load(Relaxed) {
        true => waited > SHORT_TIMEOUT,
        false => waited > TIMEOUT && !has_begun,
    };
    let is_written = stream.write(text.as_bytes(), gives_up);
    // After one timeout, later writes use the short one.
    USES_SHORT_TIMEOUT.fetch_or(!is_written && stream.is_open(), Relaxed);
    is_written
}

/// Returns whether the text reached the user.
pub fn print(text: &str) -> bool {
    let text = encoded(text);
    write(&plan().stdout, &text) || write(&plan().stderr, &text)
}

pub fn notify(message: impl AsRef<str>) {
    notify_verbatim(&encoded(&format!("yrs: {}\n", Text::from(message.as_ref()))));
}

/// Signal-safe.
pub fn notify_verbatim(line: &str) {
    // Every notice is about a profile, and none was asked for.
    if matches!(plan().output, Output::Nothing) {
        return;
    }
    // Stdout is ours to write on only if the user has asked for a summary there.
    if !write(&plan().stderr, line) && plan().output.is_printed() {
        write(&plan().stdout, line);
    }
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
