//! The two roles as processes: which parts each has, and what each part waits for.
//!
//! This is the only crate that knows every feature.

pub mod agent;
pub mod checks;
mod error;
mod features;
pub mod fleet_agent;
pub mod logging;
mod process;
mod reporter;
pub mod residents;
pub mod server;
mod server_card;
mod trial;

pub use self::error::Error;
