//! The container runtime, its registries and its images.
//!
//! [`Runtime::start`] brings up our containerd, or waits for the host's runtime. From then on, edits to
//! `registries.yaml` and to `agent/images` take effect by themselves, and no pod is restarted for them.

mod containerd;
mod cri;
mod docker;
mod endpoints;
mod grpc;
mod http_proxy;
mod images;
mod layout;
mod reference;
mod registries;
mod reset;
mod review;
mod rewriter;
mod start;

use std::path::PathBuf;

pub use self::containerd::{NAMESPACE, found_runtimes};
pub use self::endpoints::Endpoints;
pub use self::images::Assembler;
pub use self::reset::end_foreign_pods;
pub use self::review::{Review, check, review};
pub use self::start::{Runtime, STREAMING_PORT, overlay_dir};

/// Why the runtime does not start, or does not take a new configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{}:{}: {}", .0.display(), .1, .2)]
    Line(PathBuf, usize, String),
    #[error("{} {}", .0.display(), .1)]
    Unusable(PathBuf, String),
    #[error("default-runtime {wanted} is not on this host. Remedy: install it, or choose one of {known}")]
    NoSuchRuntime { wanted: String, known: String },
    #[error(
        "--docker needs the program cri-dockerd, which is not on the PATH. Remedy: install a release of Mirantis's \
         cri-dockerd, or leave out --docker to run pods in Coracle's own containerd"
    )]
    NoCriDockerd,
    #[error(
        "{} does not serve version 1 of CRI. Remedy: enable the runtime's CRI plugin; for containerd, take \"cri\" \
         out of disabled_plugins. For Docker's socket, add --docker",
        .0.display()
    )]
    NoCri(PathBuf),
    #[error("containerd cannot serve the kubelet: {0}. Remedy: check --snapshotter and the drop-ins in {dir}", dir = .1.display())]
    CriPlugin(String, PathBuf),
    #[error("cannot import the pause image: {0}")]
    PauseImage(String),
    #[error("cannot import the image: {0}")]
    Assembly(String),
    #[error("the runtime answers: {0}")]
    Call(String),
    #[error("cannot start the proxy that rewrites image names")]
    Rewriter(#[source] std::io::Error),
    #[error(transparent)]
    Child(#[from] coracle_host::supervisor::SupervisorError),
    #[error(transparent)]
    File(#[from] coracle_host::fs::FileError),
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Self::Call(status.message().to_owned())
    }
}
