//! The part of Python's marshal format that pstats files use.

use std::io::{self, Write};

use super::objects::{Input, Object, ObjectId, Objects, push};
use crate::{Error, Result, Text};

/// Code objects nest, two levels for each function within a function.
const MOST_DEPTH: usize = 64;
/// Set on a type code if later data may refer back to the object.
const REMEMBER: u8 = 0x80;

pub fn parse(bytes: &[u8]) -> Result<(Objects, ObjectId)> {
    let mut parser = Parser { input: Input(bytes), ..Parser::default() };
    let root = parser.object(0)?;
    Ok((parser.objects, root))
}

#[derive(Default)]
struct Parser<'a> {
    input: Input<'a>,
    objects: Objects,
    remembered: Vec<ObjectId>,
    /// Python 2 refers back only to interned strings.
    interned: Vec<ObjectId>,
}

impl Parser<'_> {
    fn object(&mut self, depth: usize) -> Result<ObjectId> {
        if depth > MOST_DEPTH {
            return Err(Error::damaged("it is nested too deeply"));
        }
        let code = self.input.byte()?;
        if let kind @ (b'r' | b'R') = code & !REMEMBER {
            let earlier = if kind == b'r' { &self.remembered } else { &self.interned };
            let found = earlier.get(self.input.unsigned(4)?);
            return found.copied().ok_or_else(|| Error::damaged("it refers to a missing object"));
        }
        let id = self.objects.add(Object::None)?;
        if code & REMEMBER != 0 {
            push(&mut self.remembered, id)?;
        }
        if code == b't' {
            push(&mut self.interned, id)?;
        }
        *self.objects.get_mut(id) = match code & !REMEMBER {
            b'N' | b'T' | b'F' | b'.' | b'S' => Object::None,
            b'I' => Object::Int(i64::from_le_bytes(self.input.array()?)),
            b'f' => self.written_float()?,
            b'y' => self.input.take(16).map(|_| Object::None)?,
            b':' => self.skip(3, depth).map(|()| Object::None)?,
            b'c' => self.code(depth)?,
            b'i' => Object::Int(self.input.int32()?),
            b'l' => self.long()?,
            b'g' => Object::Float(f64::from_le_bytes(self.input.array()?)),
            b'z' | b'Z' => self.input.text(1)?,
            b'a' | b'A' | b'u' | b't' | b's' => self.input.text(4)?,
            b')' => self.sequence(1, depth)?,
            b'(' | b'[' | b'<' | b'>' => self.sequence(4, depth)?,
            b'{' | b'}' => self.dict(depth)?,
            other => return Err(Error::damaged(format!("unexpected marshal type {other:#04x}"))),
        };
        Ok(id)
    }

    /// A signed number of 15-bit digits, then the digits, least significant first.
    fn long(&mut self) -> Result<Object> {
        let digits = self.input.int32()?;
        let bytes = self.input.take(2 * digits.unsigned_abs() as usize)?;
        let add = |size: i64, digit: &[u8; 2]| {
            size.checked_mul(1 << 15)?.checked_add(u16::from_le_bytes(*digit).into())
        };
        // A number beyond 64 bits can only be a constant in a code object.
        let size = bytes.as_chunks().0.iter().rev().try_fold(0, add);
        Ok(size.map_or(Object::None, |size| Object::Int(size * digits.signum())))
    }

    fn written_float(&mut self) -> Result<Object> {
        let length = self.input.unsigned(1)?;
        let number = str::from_utf8(self.input.take(length)?).ok().and_then(|it| it.parse().ok());
        Ok(number.map_or(Object::None, Object::Float))
    }

    fn skip(&mut self, count: usize, depth: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.object(depth + 1).map(drop))
    }

    /// `python -m profile` names its outermost row by the program's code object. Only a name is kept.
    fn code(&mut self, depth: usize) -> Result<Object> {
        // A code object starts with four to six numbers, according to the version, and then the bytecode.
        let is_bytecode = |byte: &u8| matches!(byte & !REMEMBER, b's' | b'r');
        let numbers =
            [6, 5, 4].into_iter().find(|n| self.input.0.get(4 * n).is_some_and(is_bytecode));
        self.input.take(4 * numbers.ok_or_else(|| Error::damaged("a code object has no code"))?)?;
        self.skip(4, depth)?;
        let fifth = self.object(depth + 1)?;
        // From 3.11 the fifth object is bytes, not a tuple. The file name and then the code's name follow.
        let is_recent = matches!(self.objects.get(fifth), Object::Text(_));
        self.skip(2, depth)?;
        let name = self.object(depth + 1)?;
        // Truncated, because many code objects could share one long name.
        let name = self.objects.text(name)?.as_bytes();
        let name = Text::join(&[b"<code object ", &name[..name.len().min(40)], b">"]);
        self.input.take(4)?;
        self.skip(1 + usize::from(is_recent), depth)?;
        Ok(Object::Text(name))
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

pub struct Writer<'a>(pub &'a mut dyn Write);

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

    /// An absent count is written as -1, as pyinstrument does.
    pub fn count(&mut self, count: Option<u128>) -> io::Result<()> {
        let Some(count) = count else { return self.coded(b'i', u32::MAX) };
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
