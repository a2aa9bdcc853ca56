//! Residents: small processes of Coracle's own that go on serving while it is stopped, has crashed or is being upgraded.
//!
//! A resident is told all that it knows, and is given its sockets. Each start of Coracle asks the present one for those,
//! and starts a successor on the very same ones before the present one is told to leave. So nothing that arrives is lost.

mod duty;
mod line;
mod post;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::duty::{Duty, run};
pub use self::post::{Post, Resident, ResidentError, stop_all};

/// By labels, which a later release must understand too.
pub type Sockets = BTreeMap<String, Arc<OwnedFd>>;

/// For how long one that leaves may finish what it has begun.
const LEAVING_TIME: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
enum Order<T> {
    News(T),
    /// The labels of the sockets that come with it, and which replace all others. It is answered.
    Serve(Vec<String>),
}
