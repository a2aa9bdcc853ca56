//! Relays between a process's standard streams and containerd's named pipes.

use std::io;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_host::fs::{FileError, PathContext};
use rustix::io::Errno;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{OpenOptions, Receiver, Sender};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::lock;

/// containerd opens its ends in the background.
const OPENING_TIME: Duration = Duration::from_secs(30);
/// What a process has left behind may keep its output open.
const DRAINING_TIME: Duration = Duration::from_secs(2);

/// Where containerd has a process's streams. An empty path is no stream.
pub(crate) struct Streams {
    pub(crate) stdin: String,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    pub(crate) is_terminal: bool,
}

#[derive(Default)]
pub(crate) struct Relays {
    outputs: TaskTracker,
    given_up: CancellationToken,
    /// Keeps the input from ending while nobody is attached, or containerd restarts.
    held_input: Mutex<Option<Sender>>,
    is_input_closed: AtomicBool,
}

/// A named pipe that we also read from, in name, so that a write waits while containerd is away, and does not fail.
pub(crate) struct Output {
    pub(crate) pipe: Sender,
    _held: Receiver,
}

impl Output {
    pub(crate) async fn open(path: &str) -> Result<Option<Self>, FileError> {
        if path.is_empty() {
            return Ok(None);
        }
        let deadline = Instant::now() + OPENING_TIME;
        let pipe = loop {
            match OpenOptions::new().open_sender(path) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) && Instant::now() < deadline => {
                    sleep(Duration::from_millis(2)).await;
                }
                outcome => break outcome.at("open", path)?,
            }
        };
        Ok(Some(Self { pipe, _held: OpenOptions::new().open_receiver(path).at("open", path)? }))
    }
}

impl Relays {
    /// Gives `command` pipes of its own for the streams. They end when all that it starts has closed them.
    pub(crate) async fn connect(&self, streams: &Streams, command: &mut Command) -> Result<(), crate::Error> {
        if let Some(mut input) = self.open_input(&streams.stdin)? {
            let (theirs, ours) = io::pipe()?;
            let mut ours = Sender::from_owned_fd(ours.into())?;
            command.stdin(theirs);
            tokio::spawn(
                self.given_up.clone().run_until_cancelled_owned(async move { relay(&mut input, &mut ours).await }),
            );
        }
        command.stdout(self.pipe_to(&streams.stdout).await?).stderr(self.pipe_to(&streams.stderr).await?);
        Ok(())
    }

    async fn pipe_to(&self, path: &str) -> Result<Stdio, crate::Error> {
        let Some(output) = Output::open(path).await? else { return Ok(Stdio::null()) };
        let (ours, theirs) = io::pipe()?;
        let mut ours = Receiver::from_owned_fd(ours.into())?;
        self.track(async move {
            let mut output = output;
            relay(&mut ours, &mut output.pipe).await;
        });
        Ok(theirs.into())
    }

    pub(crate) fn open_input(&self, path: &str) -> Result<Option<Receiver>, FileError> {
        if path.is_empty() {
            return Ok(None);
        }
        let input = OpenOptions::new().open_receiver(path).at("open", path)?;
        let held = OpenOptions::new().open_sender(path).at("open", path)?;
        *lock(&self.held_input) = Some(held).filter(|_| !self.is_input_closed.load(Ordering::Relaxed));
        Ok(Some(input))
    }

    /// Runs a relay of output.
    pub(crate) fn track(&self, relay: impl Future<Output = ()> + Send + 'static) {
        self.outputs.spawn(self.given_up.clone().run_until_cancelled_owned(relay));
    }

    /// The process reads to the end of its input once containerd has closed that too.
    pub(crate) fn close_input(&self) {
        self.is_input_closed.store(true, Ordering::Relaxed);
        lock(&self.held_input).take();
    }

    pub(crate) async fn finish(&self) {
        self.outputs.close();
        let _ = timeout(DRAINING_TIME, self.outputs.wait()).await;
        self.given_up.cancel();
        self.close_input();
    }
}

/// It holds no buffer while nothing flows, which is nearly always.
async fn relay(from: &mut Receiver, to: &mut Sender) {
    while from.readable().await.is_ok() {
        let mut buffer = Vec::with_capacity(32 << 10);
        match from.try_read_buf(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(1..) if to.write_all(&buffer).await.is_ok() => {}
            _ => return,
        }
    }
}
