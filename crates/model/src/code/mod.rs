//! The profiled code: functions and stack traces.

pub mod function;
pub mod stack_trace;
