//! A shim for containerd: the process that stays with a pod's containers, and reaps, reports and relays for them.
//!
//! It does what containerd's own shim does for the kubelet, on one thread and in a third of the memory. What is rare it
//! leaves to that one: whole pods that have a user namespace or may be checkpointed, and cleaning up after a shim.

mod bundle;
mod cgroup;
mod container;
mod error;
mod events;
mod launch;
mod metrics;
mod polling;
mod process;
mod reaper;
mod rootfs;
mod runc;
mod service;
mod stdio;
mod terminal;

pub use self::error::Error;
pub use self::launch::{NAME, run};

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
