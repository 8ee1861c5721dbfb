//! Reads a driver's arguments as text. None of the program's code runs.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use yrs_model::operations::sql::MOST_BYTES;

use crate::hook::cpython::lookups::{Object, items, part};
use crate::hook::cpython::objects::{class_name, or_none, wide_int};

/// How deeply the parts of a composed statement may be nested.
const MOST_DEPTH: usize = 32;

/// Of a `str` or `bytes`.
pub fn plain_text<'a>(object: &'a Object<'_>) -> Option<Cow<'a, str>> {
    match object.cast::<PyBytes>() {
        Ok(bytes) => Some(String::from_utf8_lossy(bytes.as_bytes())),
        Err(_) => or_none(object.py(), object.cast::<PyString>().ok()?.to_str()).map(Cow::from),
    }
}

fn text_at(object: &Object<'_>, step: &str) -> Option<String> {
    plain_text(&part(object, step)?).map(String::from)
}

/// As [`plain_text`], and also for a `pathlib` path or a `yarl` URL.
pub fn location<'a>(object: &'a Object<'_>) -> Option<Cow<'a, str>> {
    let url = || match ["_scheme", "_netloc", "_path"].map(|it| text_at(object, it)) {
        [Some(scheme), Some(host), Some(path)] if !host.is_empty() => {
            Some(format!("{scheme}://{host}{path}"))
        }
        [.., path] => path,
    };
    let last_part = || {
        let parts = ["_raw_paths", "_parts"].into_iter().find_map(|it| part(object, it))?;
        plain_text(&items(&parts)?.last()?).map(String::from)
    };
    plain_text(object).or_else(|| url().or_else(last_part).map(Cow::from))
}

/// As [`plain_text`], and also for the statements that psycopg composes, or takes as template strings.
pub fn statement<'a>(object: &'a Object<'_>) -> Option<Cow<'a, str>> {
    plain_text(object).or_else(|| {
        let mut text = String::new();
        compose(object, &mut text, 0).map(|()| text.into())
    })
}

/// Any value is written as a zero.
fn compose(object: &Object<'_>, text: &mut String, depth: usize) -> Option<()> {
    let content = || ["_obj", "_wrapped", "strings"].into_iter().find_map(|it| part(object, it));
    let joined = |separator| {
        let parts = items(&content()?)?.map(|it| plain_text(&it).map(String::from));
        Some(parts.collect::<Option<Vec<_>>>()?.join(separator))
    };
    match class_name(object).as_bytes() {
        b"SQL" => *text += &plain_text(&content()?)?,
        b"Identifier" => {
            *text += &format!("\"{}\"", joined("\0")?.replace('"', "\"\"").replace('\0', "\".\""))
        }
        b"Literal" | b"Placeholder" => text.push('0'),
        b"Template" => *text += &joined("0")?,
        b"Composed" if depth < MOST_DEPTH => {
            for part in items(&content()?)? {
                if text.len() <= MOST_BYTES {
                    compose(&part, text, depth + 1)?;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

/// From a number, its digits, or the scheme that implies it.
pub fn port(object: &Object<'_>) -> Option<u16> {
    match plain_text(object).as_deref() {
        Some("http" | "ws") => Some(80),
        Some("https" | "wss") => Some(443),
        Some(digits) => digits.parse().ok(),
        None => wide_int(object)?.try_into().ok(),
    }
}
