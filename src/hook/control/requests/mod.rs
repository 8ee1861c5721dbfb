//! Web requests and jobs, whether a middleware begins them or the hook finds them.

pub mod found;
mod middleware;
mod request;
mod routes;
mod tagger;
mod timer;

pub use middleware::begin_in_middleware;
pub use request::Request;
pub use tagger::{Helpers, Tagger};
