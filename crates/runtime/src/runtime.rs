//! What a runtime is started with.

use std::path::Path;

use coracle_components::Installed;
use coracle_config::Settings;
use coracle_host::cgroups::Cgroups;
use coracle_host::supervisor::Supervisor;
use coracle_host::tasks::Tasks;

/// A node's runtime, ready to be started.
pub struct Runtime<'a> {
    /// With the cluster's settings as a server has told them.
    pub settings: &'a Settings,
    /// It includes containerd and runc.
    pub programs: &'a Installed,
    /// A copy of Coracle that no operator writes to.
    pub own_program: &'a Path,
    /// Where to link to that, so that it runs as a shim.
    pub own_shim: &'a Path,
    /// The host's.
    pub cgroups: &'a Cgroups,
    /// Where the network plugins are.
    pub plugin_dir: &'a Path,
    /// Where their configuration will be.
    pub plugin_config_dir: &'a Path,
    /// Owns the loops that watch for edits.
    pub tasks: &'a Tasks,
    /// Keeps the runtime running.
    pub supervisor: &'a Supervisor,
}
