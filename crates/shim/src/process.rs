//! A container's first process, or one that is run in it later.

use std::sync::OnceLock;
use std::time::SystemTime;

use containerd_shim_protos::protobuf::MessageField;
use containerd_shim_protos::protobuf::well_known_types::timestamp::Timestamp;
use coracle_host::fs::PathContext;
use rustix::process::Pid;
use tokio::sync::{Mutex, oneshot};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::reaper::Status;
use crate::runc::{Call, Runc};
use crate::stdio::{Relays, Streams};
use crate::terminal::{Socket, Terminal};

pub(crate) struct Process {
    pub(crate) id: String,
    pub(crate) streams: Streams,
    pub(crate) relays: Relays,
    pub(crate) terminal: OnceLock<Terminal>,
    /// Held while it is being started, so that its end is told after its start.
    pub(crate) starting: Mutex<()>,
    pub(crate) has_started: OnceLock<()>,
    pid: OnceLock<Pid>,
    exit: OnceLock<Exit>,
    has_ended: CancellationToken,
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub(crate) status: Status,
    at: SystemTime,
}

impl Exit {
    pub(crate) fn time(self) -> MessageField<Timestamp> {
        MessageField::some(self.at.into())
    }
}

impl Process {
    pub(crate) fn new(id: String, streams: Streams) -> Self {
        let (relays, terminal, starting, has_started, pid, exit, has_ended) = Default::default();
        Self { id, streams, relays, terminal, starting, has_started, pid, exit, has_ended }
    }

    /// Has the runtime make the process and leave it to us. Returns where its status will come.
    pub(crate) async fn make(
        &self,
        runc: &Runc,
        call: Call<'_>,
        pid_file: &str,
    ) -> Result<oneshot::Receiver<Status>, Error> {
        let pid_file = runc.bundle.join(pid_file);
        let mut call = call.with(["--pid-file".as_ref(), pid_file.as_os_str()]);
        let socket = self.streams.is_terminal.then(Socket::open).transpose()?;
        match &socket {
            Some(socket) => call = call.with(["--console-socket".as_ref(), socket.path().as_os_str()]),
            None => self.relays.connect(&self.streams, &mut call.command).await?,
        }
        let birth = runc.reaper.begin_birth();
        call.run().await?;
        let text = std::fs::read_to_string(&pid_file).at("read", &pid_file)?;
        let pid = text
            .trim()
            .parse()
            .ok()
            .and_then(Pid::from_raw)
            .ok_or(Error::Untimely("the runtime has named no process"))?;
        let status = birth.of(*self.pid.get_or_init(|| pid));
        if let Some(socket) = socket {
            let _ = self.terminal.set(socket.connect(&self.streams, &self.relays, self.has_ended.clone()).await?);
        }
        Ok(status)
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        self.pid.get().copied()
    }

    /// As containerd has it: 0 if there is none yet.
    pub(crate) fn number(&self) -> u32 {
        Pid::as_raw(self.pid()).cast_unsigned()
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        self.exit.get().copied()
    }

    /// Only the first time counts.
    pub(crate) fn end(&self, status: Status) -> Exit {
        let exit = *self.exit.get_or_init(|| Exit { status, at: SystemTime::now() });
        self.has_ended.cancel();
        exit
    }

    pub(crate) async fn ended(&self) -> Exit {
        self.has_ended.cancelled().await;
        self.end(0)
    }
}
