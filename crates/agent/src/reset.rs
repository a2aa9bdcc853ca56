//! Takes a node off its host.

use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_config::Paths;
use coracle_host::cgroups::{self, Cgroups};
use coracle_host::fs;
use coracle_host::mounts;
use coracle_host::process::{Process, terminate};
use coracle_runtime::NAMESPACE;

use crate::Error;
use crate::footprint::Footprint;
use crate::layout::Layout;

const CONTAINER_GRACE: Duration = Duration::from_secs(5);
const KUBELET_LOG_DIRS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];
/// containerd's shims and runc keep state here, whatever their configuration says.
const SHIM_STATE_DIR: &str = "/run/containerd";

/// Ends all pods, and removes their mounts, groups and network. Coracle and its children must have been stopped.
///
/// `spare_nft` is for when the one that the node has used is gone.
pub async fn stop_pods(paths: &Paths, spare_nft: Option<&Path>) -> Result<(), Error> {
    let layout = Layout::new(paths);
    let footprint = Footprint::read(&layout);
    if let Some(footprint) = footprint.as_ref().filter(|footprint| footprint.has_live_kubelet()) {
        return Err(Error::OtherKubelet(footprint.kubelet_dir.clone()));
    }
    coracle_host::resident::stop_all(&layout.run_dir).await?;
    let Some(footprint) = footprint else { return Ok(()) };
    coracle_runtime::end_foreign_pods(paths, footprint.owns_kubelet_dir.then_some(&footprint.kubelet_dir)).await;
    crate::plugins::take_back_plugins(&layout)?;
    // The run folder is empty after a reboot, and then nothing of ours is in the kernel.
    if !layout.run_dir.join("containerd").exists() {
        return Ok(());
    }
    let (shims, containers) = containers_of(&layout.containerd_socket);
    terminate(&containers, CONTAINER_GRACE).await?;
    terminate(&shims, Duration::ZERO).await?;
    remove_shim_state(&layout)?;
    coracle_network::tear_down(
        &layout.run_dir,
        spare_nft.filter(|_| !footprint.nft.exists()).unwrap_or(&footprint.nft),
    )
    .await?;
    for group in Cgroups::detect()?.pod_groups() {
        cgroups::leaves_first(&group)?.iter().for_each(|group| mounts::remove_if_empty(group));
    }
    mounts::detach_below(&footprint.kubelet_dir)?;
    Ok(mounts::detach_below(&layout.run_dir)?)
}

/// Deletes what the node has stored, after [`stop_pods`].
pub fn remove_data(paths: &Paths) -> Result<(), Error> {
    remove_data_sparing(paths, &[])
}

/// Like [`remove_data`], but for the paths in `kept`.
pub fn remove_data_sparing(paths: &Paths, kept: &[PathBuf]) -> Result<(), Error> {
    let layout = Layout::new(paths);
    if let Some(footprint) = Footprint::read(&layout) {
        coracle_network::cni::remove_cached_results()?;
        let dirs = KUBELET_LOG_DIRS.map(Path::new).into_iter().chain([footprint.kubelet_dir.as_path()]);
        dirs.filter(|_| footprint.owns_kubelet_dir).try_for_each(mounts::remove_tree)?;
    }
    let plugins = layout.k3s_plugin_dir();
    if plugins.is_symlink() {
        fs::remove_file(&plugins)?;
        plugins.parent().into_iter().for_each(mounts::remove_if_empty);
    }
    crate::identity::remove(paths)?;
    Ok(mounts::remove_tree_sparing(&layout.dir, kept)?)
}

/// The shims that serve our containerd, and all that runs below them. Another runtime's shims name another socket.
fn containers_of(socket: &Path) -> (Vec<Process>, Vec<Process>) {
    let is_our_shim = |process: &Process| {
        let words = process.command_line();
        words.first().is_some_and(|program| program.contains("containerd-shim"))
            && words.windows(2).any(|pair| pair[0] == "-address" && Path::new(&pair[1]) == socket)
    };
    let (shims, others): (Vec<_>, Vec<_>) = Process::all().into_iter().partition(is_our_shim);
    let others: Vec<_> = others.into_iter().map(|process| (process.parent(), process)).collect();
    let mut parents = shims.iter().map(Process::pid).collect::<Vec<_>>();
    let mut descendants = Vec::new();
    while let Some(parent) = parents.pop() {
        for (_, child) in others.iter().filter(|(its_parent, _)| *its_parent == Some(parent)) {
            parents.push(child.pid());
            descendants.push(child.clone());
        }
    }
    (shims, descendants)
}

fn remove_shim_state(layout: &Layout) -> Result<(), Error> {
    let shared = Path::new(SHIM_STATE_DIR);
    let bundles = layout.run_dir.join("containerd/io.containerd.runtime.v2.task");
    let runc_state = shared.join("runc").join(NAMESPACE);
    for bundle in fs::list_dir(&bundles.join(NAMESPACE))? {
        let id = bundle.file_name().unwrap_or_default();
        mounts::remove_tree(&runc_state.join(id))?;
        // How a shim names its socket. Where it writes that name down differs from one series to the next.
        let origin = layout.containerd_socket.join(NAMESPACE).join(id);
        fs::remove_file(&shared.join("s").join(coracle_pki::sha256_hex(origin.as_os_str().as_encoded_bytes())))?;
    }
    [&runc_state, &shared.join("runc"), &shared.join("s"), shared].into_iter().for_each(mounts::remove_if_empty);
    Ok(())
}
