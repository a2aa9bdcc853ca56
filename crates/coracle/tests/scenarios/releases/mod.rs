//! What `make dist` builds, on machines that have nothing else. `make test-dist` builds it and runs these.

mod ansible;
mod container;
mod installer;
mod package;

use std::path::{Path, PathBuf};

use coracle_lab::HostSpec;

use crate::rig::{Machine, Site};

/// Where machines see this release, and the same program with the minor version of Kubernetes before.
const CURRENT: &str = "/srv/releases/current";
const EARLIER: &str = "/srv/releases/earlier";

fn with_releases(spec: HostSpec) -> HostSpec {
    let dist = std::env::var("CORACLE_TEST_DIST").expect("run this through `make test-dist`");
    spec.share(Path::new(&dist), Path::new(CURRENT)).share(&PathBuf::from(dist + "-earlier"), Path::new(EARLIER))
}

/// A bare machine on which systemd has booted.
fn systemd_machine(site: &Site, spec: HostSpec) -> Machine {
    let machine = site.bare_machine(spec.with_systemd());
    machine.until("systemctl is-active multi-user.target", "");
    machine
}
