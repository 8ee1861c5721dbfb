//! A code object's `co_linetable`. The interpreter's own reader may take locks and needs the GIL.

/// The line of the instruction at `wanted`, which counts code units.
pub fn line_at(table: &[u8], first_line: u32, wanted: usize) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    // Only an entry's first byte has the high bit. It gives the entry's kind and length.
    for (at, &head) in table.iter().enumerate().filter(|(_, byte)| **byte >= 128) {
        let kind = head >> 3 & 15;
        line += match kind {
            10..=12 => i64::from(kind) - 10,
            13 | 14 => signed_number(&table[at + 1..]),
            _ => 0,
        };
        end += usize::from(head & 7) + 1;
        if wanted < end {
            return line.try_into().ok().filter(|_| kind != 15);
        }
    }
    None
}

/// Six bits to a byte, the lowest first. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).take_while(|&byte| byte & 64 != 0).count() + 1;
    let value = bytes.iter().take(length).rfold(0, |value, byte| value << 6 | i64::from(byte & 63));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
