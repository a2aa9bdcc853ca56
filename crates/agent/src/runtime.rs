//! The node's container runtime.

use coracle_host::fs;
use coracle_runtime::Runtime;

use crate::footprint::Footprint;
use crate::{Error, Node};

impl Node {
    /// Starts the runtime and imports the images. This needs no API.
    pub async fn start_runtime(&self) -> Result<(), Error> {
        let Self { settings, layout, programs, cgroups, network, tasks, supervisor, .. } = self;
        fs::create_private_dir(&layout.dir)?;
        // With any runtime, it tells a reset that the node has run since the boot.
        fs::create_dir(&layout.run_dir.join("containerd"), fs::PUBLIC_DIR)?;
        Footprint::leave(settings, layout, &network.nft)?;
        crate::plugins::prepare(tasks, layout, programs, &network.cni, settings.cluster.flannel_backend)?;
        network.prepare().await?;
        let plugin_dir = &network.cni.bin_dir;
        let plugin_config_dir = &network.cni.config_dir;
        let own_program = &layout.own_program();
        let own_shim = &layout.dir.join("launchers").join(coracle_shim::NAME);
        Ok(Runtime {
            settings,
            programs,
            own_program,
            own_shim,
            cgroups,
            plugin_dir,
            plugin_config_dir,
            tasks,
            supervisor,
        }
        .start()
        .await?)
    }
}
