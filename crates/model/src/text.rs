//! Names that come from the profiled program.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A Python string, kept whole: UTF-8 in which lone surrogates are allowed (`surrogatepass`).
///
/// Cloning and hashing take constant time. `Display` escapes whatever could act on a terminal or
/// break a line, so that is the form every report uses.
#[derive(Clone)]
pub struct Text {
    bytes: Arc<[u8]>,
    hash: u64,
}

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), hash: FxBuildHasher.hash_one(bytes) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.bytes.starts_with(prefix.as_bytes())
    }

    pub fn join(parts: &[&[u8]]) -> Self {
        Self::new(&parts.concat())
    }

    /// What follows the last `separator`, or the whole text if there is none.
    pub fn after_last(&self, separator: &str) -> Self {
        let width = separator.len();
        match self.bytes.windows(width).rposition(|window| window == separator.as_bytes()) {
            Some(at) => Self::new(&self.bytes[at + width..]),
            None => self.clone(),
        }
    }

    pub fn file_name(&self) -> Self {
        self.after_last("/").after_last("\\")
    }

    /// For source code, whose tabs are indentation.
    pub fn with_spaces_for_tabs(&self) -> Self {
        Self::new(&self.bytes.split(|&byte| byte == b'\t').collect::<Vec<_>>().join(&b"    "[..]))
    }

    /// Valid Unicode, with only lone surrogates and stray bytes escaped.
    pub fn to_unicode(&self) -> Cow<'_, str> {
        let mut rest: &[u8] = &self.bytes;
        if let Ok(valid) = str::from_utf8(rest) {
            return Cow::Borrowed(valid);
        }
        let mut text = String::new();
        while let Some(chunk) = rest.utf8_chunks().next() {
            text.push_str(chunk.valid());
            rest = match &rest[chunk.valid().len()..] {
                [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, tail @ ..] => {
                    let unit = 0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f);
                    text.push_str(&format!("\\u{unit:04x}"));
                    tail
                }
                [byte, tail @ ..] => {
                    text.push_str(&format!("\\x{byte:02x}"));
                    tail
                }
                [] => &[],
            };
        }
        Cow::Owned(text)
    }
}

/// Line separators, bidirectional overrides, and the two characters that XML forbids.
fn disturbs_layout(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_unicode().chars().try_for_each(|c| match c {
            '\n' => out.write_str("\\n"),
            '\r' => out.write_str("\\r"),
            '\t' => out.write_str("\\t"),
            c if c.is_control() => write!(out, "\\x{:02x}", c as u32),
            c if disturbs_layout(c) => write!(out, "\\u{:04x}", c as u32),
            c => out.write_char(c),
        })
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{self}\"")
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::new(b"")
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text.as_bytes())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::new(text.as_bytes())
    }
}

impl From<&Path> for Text {
    fn from(path: &Path) -> Self {
        Self::new(path.as_os_str().as_encoded_bytes())
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.cmp(other).is_eq()
    }
}

impl Eq for Text {}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.bytes, &other.bytes) {
            return Ordering::Equal;
        }
        self.bytes.cmp(&other.bytes)
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.bytes) {
            Ok(valid) => serializer.serialize_str(valid),
            Err(_) => serializer.serialize_bytes(&self.bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Text;
            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("text")
            }
            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text::new(bytes))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_escapes_what_could_act_on_a_terminal() {
        let text = Text::new(b"a\n\x1b[31m\xed\xb3\xbf\xff\xe2\x80\xae\xe6\x97\xa5");
        assert_eq!(text.to_string(), "a\\n\\x1b[31m\\udcff\\xff\\u202e日");
    }
}
