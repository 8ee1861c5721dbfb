//! What people and other tools read: findings, tables, comparisons, exports and dumps.

pub mod analysis;
pub mod dump;
pub mod export;
pub mod findings;
pub mod shell;
pub mod table;
pub mod units;

fn usage(message: impl Into<String>) -> yrs_model::Error {
    yrs_model::Error::Usage(message.into())
}
