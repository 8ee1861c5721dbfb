//! Reads the data in a pickle without running it.
//!
//! A class is only its name, and an instance only a dictionary of its items and attributes.

use rustc_hash::FxHashMap;

use super::objects::{Input, Object, ObjectId, Objects, push};
use crate::{Error, Result, Text};

pub fn parse(bytes: &[u8]) -> Result<(Objects, ObjectId)> {
    let mut machine = Machine { input: Input(bytes), ..Machine::default() };
    loop {
        match machine.input.byte()? {
            b'.' => return machine.pop().map(|root| (machine.objects, root)),
            opcode => machine.run(opcode)?,
        }
    }
}

#[derive(Default)]
struct Machine<'a> {
    input: Input<'a>,
    objects: Objects,
    stack: Vec<ObjectId>,
    marks: Vec<usize>,
    memo: FxHashMap<usize, ObjectId>,
}

fn malformed() -> Error {
    Error::damaged("the pickle is malformed")
}

impl Machine<'_> {
    fn run(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            0x80 => return self.input.take(1).map(drop), // PROTO
            0x95 => return self.input.take(8).map(drop), // FRAME
            b'(' => return push(&mut self.marks, self.stack.len()),
            b'q' => return self.input.unsigned(1).and_then(|key| self.remember(key)),
            b'r' => return self.input.unsigned(4).and_then(|key| self.remember(key)),
            0x94 => return self.remember(self.memo.len()),
            b'h' => return self.recall(1),
            b'j' => return self.recall(4),
            b'a' => return self.pop_many(1).and_then(|items| self.extend(items)),
            b's' => return self.pop_many(2).and_then(|items| self.extend(items)),
            b'e' | b'u' => return self.pop_to_mark().and_then(|items| self.extend(items)),
            b'b' => return self.build(),

            b'N' => Object::None,
            0x88 | 0x89 => Object::Int((opcode == 0x88).into()),
            b'K' => Object::Int(self.input.unsigned(1)? as i64),
            b'M' => Object::Int(self.input.unsigned(2)? as i64),
            b'J' => Object::Int(self.input.int32()?),
            0x8a => self.long()?,
            b'G' => Object::Float(f64::from_be_bytes(self.input.array()?)),
            0x8c | b'U' => self.input.text(1)?,
            b'X' | b'T' => self.input.text(4)?,
            b')' | b']' => Object::Sequence(Vec::new()),
            b'}' => Object::Dict(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(opcode - 0x84))?),
            b't' => Object::Sequence(self.pop_to_mark()?),
            b'c' => {
                self.line()?;
                Object::Text(self.line()?)
            }
            0x93 => {
                Object::Text(self.pop_many(2).and_then(|name| self.objects.text(name[1]).cloned())?)
            }
            0x81 => self.pop_many(2).map(|_| Object::Dict(Vec::new()))?, // NEWOBJ
            _ => {
                return Err(Error::Format(format!(
                    "not a yappi profile: the pickle uses opcode {opcode:#04x}, which is not plain data"
                )));
            }
        };
        let id = self.objects.add(object)?;
        push(&mut self.stack, id)
    }

    fn pop(&mut self) -> Result<ObjectId> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn top(&self) -> Result<ObjectId> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<ObjectId>> {
        let from = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.drain(from..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(malformed)?)
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        // A pickler remembers each object once.
        if self.memo.len() > self.objects.len() {
            return Err(malformed());
        }
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: usize) -> Result<()> {
        let id = *self.memo.get(&self.input.unsigned(width)?).ok_or_else(malformed)?;
        push(&mut self.stack, id)
    }

    fn extend(&mut self, new: Vec<ObjectId>) -> Result<()> {
        match self.objects.get_mut(self.top()?) {
            Object::Sequence(items) | Object::Dict(items) => {
                new.into_iter().try_for_each(|item| push(items, item))
            }
            _ => Err(malformed()),
        }
    }

    /// Moves the attributes into the instance. Copying would let a small file build a huge one.
    fn build(&mut self) -> Result<()> {
        let state = self.pop()?;
        match std::mem::replace(self.objects.get_mut(state), Object::None) {
            Object::Dict(attributes) if attributes.len() <= 128 => self.extend(attributes),
            _ => Err(malformed()),
        }
    }

    fn line(&mut self) -> Result<Text> {
        let length = self.input.0.iter().position(|&byte| byte == b'\n');
        let line = self.input.take(length.ok_or_else(Error::truncated)? + 1)?;
        Ok(Text::new(line.trim_ascii_end()))
    }

    /// Little-endian two's complement. Only ids and tags, which go unread, exceed 64 bits.
    fn long(&mut self) -> Result<Object> {
        let length = self.input.unsigned(1)?;
        let bytes = self.input.take(length)?;
        let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
        let number = bytes.iter().rev().fold(sign, |sum, &byte| sum << 8 | i64::from(byte));
        Ok(if length <= 8 { Object::Int(number) } else { Object::None })
    }
}
