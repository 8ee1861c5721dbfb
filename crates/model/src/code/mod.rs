//! The profiled code: functions, stack traces, and what library functions are for.

pub mod function;
pub mod machinery;
pub mod spot;
