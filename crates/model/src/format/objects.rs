//! Inert stand-ins for the Python objects in marshal and pickle data.
//!
//! Objects refer to each other by index, so sharing and cycles cost nothing and no depth of
//! nesting makes anything recurse.

use crate::{Error, Result, Text};

/// Room for a yappi file of well over 100,000 functions.
const MOST_OBJECTS: usize = 16_000_000;

pub type ObjectId = u32;

pub enum Object {
    None,
    Int(i64),
    Float(f64),
    Text(Text),
    /// A tuple or a list.
    Sequence(Vec<ObjectId>),
    /// Alternating keys and values.
    Dict(Vec<ObjectId>),
}

#[derive(Default)]
pub struct Objects(Vec<Object>);

fn expected(what: &str) -> Error {
    Error::damaged(format!("something is not the {what} that it should be"))
}

/// Pushes within [`MOST_OBJECTS`], without aborting if memory runs out.
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    if list.len() >= MOST_OBJECTS || list.try_reserve(1).is_err() {
        return Err(Error::Format("the profile holds too many objects".into()));
    }
    list.push(item);
    Ok(())
}

impl Objects {
    pub fn add(&mut self, object: Object) -> Result<ObjectId> {
        push(&mut self.0, object)?;
        Ok(self.0.len() as ObjectId - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: ObjectId) -> &Object {
        &self.0[id as usize]
    }

    pub fn get_mut(&mut self, id: ObjectId) -> &mut Object {
        &mut self.0[id as usize]
    }

    pub fn count(&self, id: ObjectId) -> Result<u64> {
        match self.get(id) {
            Object::Int(number @ 0..) => Ok(*number as u64),
            _ => Err(expected("count")),
        }
    }

    /// Nanoseconds, from seconds. Calibration can leave a profiler's times slightly negative.
    pub fn time(&self, id: ObjectId) -> Result<u64> {
        let nanoseconds = match *self.get(id) {
            Object::Int(seconds) => seconds as f64 * 1e9,
            Object::Float(seconds) => seconds * 1e9,
            _ => f64::NAN,
        };
        let fits = nanoseconds.abs() < u64::MAX as f64;
        fits.then(|| nanoseconds.round() as u64).ok_or_else(|| expected("time"))
    }

    pub fn line(&self, id: ObjectId) -> Result<u32> {
        match self.get(id) {
            Object::Int(..0) => Ok(0),
            _ => self.count(id)?.try_into().map_err(|_| expected("line number")),
        }
    }

    pub fn text(&self, id: ObjectId) -> Result<&Text> {
        match self.get(id) {
            Object::Text(text) => Ok(text),
            _ => Err(expected("text")),
        }
    }

    pub fn sequence(&self, id: ObjectId) -> Result<&[ObjectId]> {
        match self.get(id) {
            Object::Sequence(items) => Ok(items),
            _ => Err(expected("sequence")),
        }
    }

    pub fn tuple<const N: usize>(&self, id: ObjectId) -> Result<[ObjectId; N]> {
        self.sequence(id)?.try_into().map_err(|_| expected("tuple"))
    }

    pub fn dict(&self, id: ObjectId) -> Result<&[[ObjectId; 2]]> {
        match self.get(id) {
            Object::Dict(items) => Ok(items.as_chunks().0),
            _ => Err(expected("dictionary")),
        }
    }
}

/// Bytes being consumed from the front.
#[derive(Default)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(Error::truncated)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Error::truncated())
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    /// An unsigned little-endian number of this many bytes.
    pub fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    pub fn int32(&mut self) -> Result<i64> {
        Ok(i32::from_le_bytes(self.array()?).into())
    }

    /// Text after a length of this many bytes.
    pub fn text(&mut self, width: usize) -> Result<Object> {
        let length = self.unsigned(width)?;
        Ok(Object::Text(Text::new(self.take(length)?)))
    }
}
