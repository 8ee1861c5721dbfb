//! How the native file holds a partition's operations.

use crate::operations::{OperationKey, OperationSums, Operations, TemplateLine};
use crate::{Error, FunctionId, Histogram, NONE, Result, Text};

/// The operation, its logical path + 1, its caller + 1, the line, the template and its line, the number of calls, their
/// time, the longest, and their durations.
pub type Row = (FunctionId, u32, u32, u32, Option<(Text, u32)>, u64, u64, u64, Histogram);

pub fn rows(operations: &Operations) -> Vec<Row> {
    let row = |(key, sums): (&OperationKey, &OperationSums)| {
        let [logical, caller] = [key.logical, key.caller].map(|it| it.wrapping_add(1));
        let template = key.template.clone().map(|it| (it.name, it.line));
        (
            key.operation,
            logical,
            caller,
            key.line,
            template,
            sums.calls,
            sums.time,
            sums.longest,
            sums.durations.clone(),
        )
    };
    operations.iter().map(row).collect()
}

/// Checks every index but those of functions.
pub fn read(rows: Vec<Row>, logical_paths: usize) -> Result<Operations> {
    let entry =
        |(operation, logical, caller, line, template, calls, time, longest, durations): Row| {
            let [logical, caller] = [logical, caller].map(|it| it.wrapping_sub(1));
            if logical != NONE && logical as usize >= logical_paths {
                return Err(Error::damaged("an operation's logical path is out of place"));
            }
            let template = template.map(|(name, line)| TemplateLine { name, line });
            Ok((
                OperationKey { operation, logical, caller, line, template },
                OperationSums { calls, time, longest, durations },
            ))
        };
    rows.into_iter().map(entry).collect()
}
