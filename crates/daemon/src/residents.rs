//! The processes that outlive a stop of Coracle, by the names under which it starts itself as one.

use std::path::Path;

use coracle_dns::Resolver;
use coracle_host::resident::{self, Duty};
use coracle_host::tasks::BoxError;
use coracle_runtime::Rewrites;

/// Its argument is its folder.
pub type Resident = fn(&Path) -> Result<(), BoxError>;

/// The resident of this name, if there is one.
pub fn named(name: &str) -> Option<Resident> {
    match name {
        Resolver::NAME => Some(run::<Resolver>),
        Rewrites::NAME => Some(run::<Rewrites>),
        _ => None,
    }
}

fn run<D: Duty>(dir: &Path) -> Result<(), BoxError> {
    crate::logging::start_relayed();
    crate::logging::end_at_any_panic();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(resident::run::<D>(dir))
}
