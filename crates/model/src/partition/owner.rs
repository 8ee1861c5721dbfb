//! Whose work a partition is: a context, under a tag.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Text;

/// Wide enough for both signed and unsigned 64-bit ids.
pub type ContextId = i128;

/// The id of the row that the oldest finished contexts are folded into.
pub const FOLDED_CONTEXT: ContextId = i64::MIN as ContextId;
/// The id of the row that has the unusually slow requests of a budget, whichever threads ran them.
pub const SLOW_REQUESTS_CONTEXT: ContextId = FOLDED_CONTEXT + 1;

/// Whose work a partition holds. `session` and `context` index the profile's tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartitionKey {
    pub session: u32,
    /// `None` for files from other profilers, which do not tell threads apart.
    pub context: Option<u32>,
    pub tag: Option<Tag>,
}

/// A thread, a greenlet, or whatever the user's context id callback tells apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Context {
    pub session: u32,
    #[serde(with = "wide_int")]
    pub id: ContextId,
    /// Counts renames. It orders descriptions of one context, so that a merge keeps the latest.
    pub revision: u32,
    pub kind: ContextKind,
    /// yappi's name: the class of the thread or greenlet, or what the name callback gave.
    pub name: Text,
    pub thread_name: Text,
    pub tid: u64,
    pub native_id: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContextKind {
    #[default]
    Thread,
    Greenlet,
    /// A sum over contexts, such as the oldest finished ones.
    Folded,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Tag {
    Int(#[serde(with = "wide_int")] i128),
    Text(Text),
}

impl fmt::Display for Tag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(out),
            Self::Text(text) => {
                // Quoted if the text could be mistaken for a number, for no tag, or for a quoted tag.
                let plain = text.to_unicode();
                let is_number = plain.trim().parse::<i128>().is_ok();
                match is_number || plain.starts_with('"') || ["", "(untagged)"].contains(&&*plain) {
                    true => write!(out, "{text:?}"),
                    false => text.fmt(out),
                }
            }
        }
    }
}

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Tag;
            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an integer or text")
            }
            fn visit_i64<E>(self, number: i64) -> Result<Tag, E> {
                Ok(Tag::Int(number.into()))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Tag, E> {
                Ok(Tag::Int(number.into()))
            }
            fn visit_str<E>(self, text: &str) -> Result<Tag, E> {
                Ok(Tag::Text(text.into()))
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Tag, E> {
                Ok(Tag::Text(Text::new(bytes)))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// An `i128` that holds a signed or an unsigned 64-bit value, as a plain msgpack integer.
mod wide_int {
    use super::{Deserialize, Deserializer, Serializer, Tag, de};

    pub fn serialize<S: Serializer>(number: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        match u64::try_from(*number) {
            Ok(unsigned) => serializer.serialize_u64(unsigned),
            Err(_) => serializer.serialize_i64(*number as i64),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        match Tag::deserialize(deserializer)? {
            Tag::Int(number) => Ok(number),
            Tag::Text(_) => Err(de::Error::custom("an id is not an integer")),
        }
    }
}
