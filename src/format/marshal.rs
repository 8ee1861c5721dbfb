//! The part of Python's marshal format that pstats files use.

use std::io::{self, Write};

use super::objects::{Input, Object, ObjectId, Objects, push};
use crate::error::{Error, Result};
use crate::text::Text;

const MOST_DEPTH: usize = 16;
/// Set on a type code if later data may refer back to the object.
const REMEMBER: u8 = 0x80;

pub(super) fn parse(bytes: &[u8]) -> Result<(Objects, ObjectId)> {
    let mut parser =
        Parser { input: Input(bytes), objects: Objects::default(), remembered: vec![] };
    let root = parser.object(0)?;
    Ok((parser.objects, root))
}

struct Parser<'a> {
    input: Input<'a>,
    objects: Objects,
    remembered: Vec<ObjectId>,
}

impl Parser<'_> {
    fn object(&mut self, depth: usize) -> Result<ObjectId> {
        if depth > MOST_DEPTH {
            return Err(Error::damaged("it is nested too deeply"));
        }
        let code = self.input.byte()?;
        if code & !REMEMBER == b'r' {
            let found = self.remembered.get(self.input.unsigned(4)?);
            return found.copied().ok_or_else(|| Error::damaged("it refers to a missing object"));
        }
        let id = self.objects.add(Object::None)?;
        if code & REMEMBER != 0 {
            push(&mut self.remembered, id)?;
        }
        *self.objects.get_mut(id) = match code & !REMEMBER {
            b'N' => Object::None,
            b'i' => Object::Int(self.input.int32()?),
            b'l' => self.long()?,
            b'g' => Object::Float(f64::from_le_bytes(self.input.array()?)),
            b'z' | b'Z' => self.input.text(1)?,
            b'a' | b'A' | b'u' | b't' | b's' => self.input.text(4)?,
            b')' => self.sequence(1, depth)?,
            b'(' | b'[' => self.sequence(4, depth)?,
            b'{' => self.dict(depth)?,
            other => return Err(Error::damaged(format!("unexpected marshal type {other:#04x}"))),
        };
        Ok(id)
    }

    /// A signed number of 15-bit digits, then the digits, least significant first.
    fn long(&mut self) -> Result<Object> {
        let digits = self.input.int32()?;
        let too_large = || Error::damaged("a number is too large");
        let mut size: i128 = 0;
        for place in 0..digits.abs() {
            let shift = (place < 5).then_some(15 * place).ok_or_else(too_large)?;
            size |= (self.input.unsigned(2)? as i128) << shift;
        }
        Ok(Object::Int(i64::try_from(size).map_err(|_| too_large())? * digits.signum()))
    }

    fn sequence(&mut self, width: usize, depth: usize) -> Result<Object> {
        let mut items = Vec::new();
        for _ in 0..self.input.unsigned(width)? {
            push(&mut items, self.object(depth + 1)?)?;
        }
        Ok(Object::Sequence(items))
    }

    fn dict(&mut self, depth: usize) -> Result<Object> {
        let mut items = Vec::new();
        while self.input.0.first() != Some(&b'0') {
            push(&mut items, self.object(depth + 1)?)?;
            push(&mut items, self.object(depth + 1)?)?;
        }
        self.input.byte()?;
        Ok(Object::Dict(items))
    }
}

pub(super) struct Writer<'a>(pub &'a mut dyn Write);

impl Writer<'_> {
    pub fn begin_dict(&mut self) -> io::Result<()> {
        self.0.write_all(b"{")
    }

    pub fn end_dict(&mut self) -> io::Result<()> {
        self.0.write_all(b"0")
    }

    pub fn tuple(&mut self, length: u8) -> io::Result<()> {
        self.0.write_all(&[b')', length])
    }

    fn coded(&mut self, code: u8, number: u32) -> io::Result<()> {
        self.0.write_all(&[code])?;
        self.0.write_all(&number.to_le_bytes())
    }

    pub fn text(&mut self, text: &Text) -> io::Result<()> {
        self.coded(b'u', text.as_bytes().len() as u32)?;
        self.0.write_all(text.as_bytes())
    }

    pub fn count(&mut self, count: u128) -> io::Result<()> {
        if count <= i32::MAX as u128 {
            return self.coded(b'i', count as u32);
        }
        let digits = (count.ilog2() + 1).div_ceil(15);
        self.coded(b'l', digits)?;
        let digit = |place| ((count >> (15 * place)) as u16 & 0x7fff).to_le_bytes();
        (0..digits).try_for_each(|place| self.0.write_all(&digit(place)))
    }

    pub fn float(&mut self, number: f64) -> io::Result<()> {
        self.0.write_all(b"g")?;
        self.0.write_all(&number.to_le_bytes())
    }
}
