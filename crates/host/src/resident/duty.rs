//! A resident's own side.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::line::{Line, labelled};
use super::{LEAVING_TIME, Order, Sockets};
use crate::connections::listen_privately;
use crate::process::Process;
use crate::supervisor::Records;
use crate::tasks::BoxError;

/// What one kind of resident does.
pub trait Duty: Sized {
    /// The name by which the program is called.
    const NAME: &'static str;
    /// What it is told first.
    type Config: Serialize + DeserializeOwned;
    /// What it is told later.
    type News: Serialize + DeserializeOwned;

    /// An error here, or from any other method, ends the process.
    fn new(config: Self::Config) -> Result<Self, BoxError>;

    /// Takes it in at once.
    fn learn(&self, news: Self::News) -> Result<(), BoxError>;

    /// Serves on a socket. Once `leave` is cancelled it must take nothing more from that, and finish what it has taken.
    fn serve(
        &self,
        label: &str,
        socket: OwnedFd,
        leave: CancellationToken,
    ) -> io::Result<impl Future<Output = ()> + Send + 'static>;
}

/// Is the resident that a [`Post`](super::Post) has started with `dir` as its argument, until SIGTERM.
pub async fn run<D: Duty>(dir: &Path) -> Result<(), BoxError> {
    let mut terminate = signal(SignalKind::terminate())?;
    rustix::thread::set_name(&std::ffi::CString::new(D::NAME)?)?;
    let stream = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    stream.set_nonblocking(true)?;
    let mut line = Line(UnixStream::from_std(stream)?);
    let duty = D::new(line.receive().await?.0)?;

    let own = Process::current().ok_or("/proc is not mounted")?;
    let (sockets, held) = watch::channel(Sockets::new());
    tokio::spawn(hand_on(listen_privately(&dir.join(format!("{}.sock", own.pid())))?, held));
    Records::at(dir).remember(&own.pid().to_string(), &own)?;
    let tasks = TaskTracker::new();
    let work = async {
        let serving = obey(&duty, line, &sockets, &tasks).await?;
        // With nothing to serve, it was still being made ready.
        if !serving.is_empty() {
            std::future::pending::<()>().await;
        }
        Ok::<_, BoxError>(())
    };
    tokio::select! {
        outcome = work => outcome?,
        _ = terminate.recv() => {}
        never = crate::heap::keep_trimmed() => match never {},
    }
    tasks.close();
    let _ = tokio::time::timeout(LEAVING_TIME, tasks.wait()).await;
    Ok(())
}

/// Returns what it serves when Coracle has gone.
async fn obey<D: Duty>(
    duty: &D,
    mut line: Line,
    sockets: &watch::Sender<Sockets>,
    tasks: &TaskTracker,
) -> Result<BTreeMap<String, DropGuard>, BoxError> {
    let mut serving = BTreeMap::new();
    while let Ok((order, descriptors)) = line.receive().await {
        let given = match order {
            Order::News(news) => {
                duty.learn(news)?;
                continue;
            }
            Order::Serve(labels) => labelled(labels, descriptors),
        };
        serving.retain(|label, _| given.contains_key(label));
        for (label, socket) in &given {
            if !serving.contains_key(label) {
                let leave = CancellationToken::new();
                tasks.spawn(duty.serve(label, socket.try_clone()?, leave.clone())?);
                serving.insert(label.clone(), leave.drop_guard());
            }
        }
        sockets.send_replace(given);
        // Coracle may just have gone.
        let _ = line.send(&(), &Sockets::new()).await;
    }
    Ok(serving)
}

/// Gives its sockets to each later Coracle that asks.
async fn hand_on(listener: UnixListener, held: watch::Receiver<Sockets>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let sockets = held.borrow().clone();
        let _ = Line(stream).send(&Vec::from_iter(sockets.keys()), &sockets).await;
    }
}
