//! Pinned upstream programs, and the images assembled from them.
//!
//! `components.lock.toml` pins every archive by digest. [`Components::ensure`] turns those pins into programs in one
//! folder, which is the only place that it writes to:
//!
//! ```text
//! archives/<sha256>              verified originals
//! <component>-<version>-<pins>/  read-only, and either whole or absent
//! ```

mod apt;
mod catalog;
mod components;
mod conda;
mod digest;
mod download;
mod error;
mod fetch;
mod folder;
pub mod image;
mod installed;
mod launcher;
mod lock;
mod machine;
mod memory;
mod probe;
mod progress;
mod relay;
mod route;
pub mod test_programs;
#[cfg(test)]
mod tests;
mod unpack;
mod version;

pub use catalog::{Component, Program, UnknownComponent};
pub use components::{Components, State, Status};
pub use digest::of_file as sha256_of_file;
pub use error::Error;
pub use installed::Installed;
pub use launcher::LIBRARY_LINKS;
pub use relay::{Relay, Supply};

/// The pinned version of Kubernetes, without a leading `v`.
pub const KUBERNETES_VERSION: &str = "1.34.3";
