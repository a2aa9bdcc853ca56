//! What a node needs of its host.

use coracle_config::{Role, ServiceProxy, Settings};
use coracle_host::checks::{self, Finding};
use coracle_host::fs::FileError;
use ipnet::IpNet;

/// Examines the kernel, the cgroups, the programs and the memory.
pub fn system_findings(settings: &Settings, role: Role, pod_ranges: &[IpNet]) -> Result<Vec<Finding>, FileError> {
    let mut findings = checks::system(coracle_runtime::overlay_dir(settings).as_deref(), pod_ranges)?;
    findings.push(crate::memory::check(role)?);
    if crate::service_proxy::wanted(settings) == Some(ServiceProxy::KubeProxy) {
        findings.extend(checks::for_kube_proxy());
    }
    Ok(findings)
}
