//! Coracle's side of a resident.

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use coracle_errors::Diagnosis;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{Instant, timeout};

use super::line::{Line, labelled};
use super::{Duty, LEAVING_TIME, Order, Sockets};
use crate::backoff::Backoff;
use crate::fs::{self, FileError, PathContext};
use crate::process::{Process, Unkillable, terminate};
use crate::supervisor::Records;
use crate::tasks::Trouble;

const DIR: &str = "residents";
const ANSWER_TIME: Duration = Duration::from_secs(20);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// Why a resident does not work.
#[derive(Debug, thiserror::Error, Diagnosis)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ResidentError {
    #[error("{0} has ended with {1}")]
    Ended(&'static str, ExitStatus),
    #[error("{0} does not answer")]
    Silent(&'static str, #[source] io::Error),
    #[error(transparent)]
    Unkillable(#[from] Unkillable),
    #[error(transparent)]
    File(#[from] FileError),
}

/// The place of one kind of resident on this host.
pub struct Post<D> {
    program: PathBuf,
    dir: PathBuf,
    trouble: Trouble,
    retry: Backoff,
    duty: PhantomData<fn(D)>,
}

/// A resident that this process has started. Once it has been given sockets, it outlives this.
pub struct Resident<'a, D> {
    post: &'a mut Post<D>,
    child: Child,
    line: Line,
    /// `None` until it has been given sockets.
    next_check: Option<Instant>,
}

/// Ends the residents of every kind.
pub async fn stop_all(run_dir: &Path) -> Result<(), ResidentError> {
    for dir in fs::list_dir(&run_dir.join(DIR))? {
        terminate(&Vec::from_iter(Records::at(&dir).running()?.into_values()), Duration::from_secs(1)).await?;
    }
    Ok(crate::mounts::remove_tree(&run_dir.join(DIR))?)
}

impl<D: Duty> Post<D> {
    /// `program` must be a copy of Coracle that no operator writes to, and `job` completes "cannot …".
    pub fn new(job: &'static str, program: &Path, run_dir: &Path) -> Self {
        Self {
            program: program.to_owned(),
            dir: run_dir.join(DIR).join(D::NAME),
            trouble: Trouble::new(job),
            retry: Backoff::new(Duration::from_millis(50), Duration::from_secs(10)),
            duty: PhantomData,
        }
    }

    /// The sockets of those that earlier runs have left. One that does not give them up is ended.
    pub async fn inherit(&self) -> Result<Sockets, ResidentError> {
        let mut sockets = Sockets::new();
        for process in self.holders()? {
            let ask = async {
                Line(UnixStream::connect(self.dir.join(format!("{}.sock", process.pid()))).await?).receive().await
            };
            match timeout(ANSWER_TIME / 4, ask).await {
                Ok(Ok((labels, descriptors))) => sockets.extend(labelled(labels, descriptors)),
                _ => terminate(&[process], Duration::ZERO).await?,
            }
        }
        Ok(sockets)
    }

    /// Has all that run leave.
    pub fn vacate(&self) -> Result<(), FileError> {
        self.dismiss_all_but(None)
    }

    /// Starts one, which serves nothing yet.
    pub async fn hire(&mut self, config: &D::Config) -> Result<Resident<'_, D>, ResidentError> {
        fs::create_private_dir(&self.dir)?;
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(&self.program);
            let trust =
                ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
            command.arg0(D::NAME).arg(&self.dir).env_clear().envs(trust).current_dir("/").process_group(0);
            command.stdin(OwnedFd::from(theirs.into_std()?)).stdout(Stdio::null()).stderr(Stdio::piped());
            Ok::<_, io::Error>((command.spawn()?, Line(ours)))
        };
        let (mut child, line) = start().at("run", &self.program)?;
        child.stderr.take().map(|log| tokio::spawn(relay(log)));
        let mut resident = Resident { post: self, child, line, next_check: None };
        resident.exchange(config, None).await?;
        Ok(resident)
    }

    /// Reports why one has failed, and waits until another may be tried.
    pub async fn recover<E: std::error::Error + 'static>(&mut self, failure: Result<Infallible, E>) {
        self.trouble.note(failure);
        tokio::time::sleep(self.retry.next_delay()).await;
    }

    /// It also removes the files of those that have ended.
    fn holders(&self) -> Result<Vec<Process>, FileError> {
        let running = Records::at(&self.dir).running()?;
        let has_ended = |file: &&PathBuf| {
            file.file_stem().and_then(|pid| pid.to_str()?.parse().ok()).and_then(Process::find).is_none()
        };
        fs::list_dir(&self.dir)?.iter().filter(has_ended).try_for_each(|file| fs::remove_file(file))?;
        Ok(running.into_values().collect())
    }

    fn dismiss_all_but(&self, kept: Option<u32>) -> Result<(), FileError> {
        let mut others = self.holders()?;
        others.retain(|other| Some(other.pid().cast_unsigned()) != kept);
        tokio::spawn(async move { terminate(&others, LEAVING_TIME + ANSWER_TIME).await });
        Ok(())
    }
}

impl<D: Duty> Resident<'_, D> {
    /// Whether no other runs at its post.
    pub fn is_alone(&self) -> bool {
        let is_this = |holder: &Process| Some(holder.pid().cast_unsigned()) == self.child.id();
        self.post.holders().unwrap_or_default().iter().all(is_this)
    }

    /// It is not cancel safe.
    pub async fn tell(&mut self, news: &D::News) -> Result<(), ResidentError> {
        self.exchange(&Order::News(news), None).await
    }

    /// Returns once it knows all that it has been told, and serves just these. Any others at its post then leave.
    pub async fn serve(&mut self, sockets: &Sockets) -> Result<(), ResidentError> {
        self.exchange(&Order::<()>::Serve(sockets.keys().cloned().collect()), Some(sockets)).await?;
        match self.next_check.replace(Instant::now() + CHECK_INTERVAL) {
            None => self.post.dismiss_all_but(self.child.id())?,
            Some(due) if due <= Instant::now() => self.post.retry.reset(),
            Some(_) => {}
        }
        self.post.trouble.note(Ok::<_, Infallible>(()));
        Ok(())
    }

    /// Fails if it ends. Otherwise this returns when it is time to [`serve`](Self::serve) again, which shows a hang.
    pub async fn watch(&mut self) -> Result<(), ResidentError> {
        let due = self.next_check.unwrap_or_else(|| Instant::now() + CHECK_INTERVAL);
        match tokio::time::timeout_at(due, self.child.wait()).await {
            Ok(status) => Err(ResidentError::Ended(D::NAME, status.at("wait for", &self.post.program)?)),
            Err(_) => Ok(()),
        }
    }

    async fn exchange(&mut self, message: &impl Serialize, sockets: Option<&Sockets>) -> Result<(), ResidentError> {
        let exchange = async {
            self.line.send(message, sockets.unwrap_or(&Sockets::new())).await?;
            if sockets.is_some() { self.line.receive::<()>().await.map(drop) } else { Ok(()) }
        };
        let Err(error) = timeout(ANSWER_TIME, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into())) else {
            return Ok(());
        };
        let _ = self.child.kill().await;
        Err(ResidentError::Silent(D::NAME, error))
    }
}

/// Each line begins with its level.
async fn relay(log: ChildStderr) {
    let mut lines = BufReader::new(log).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match line.trim_start().split_once(' ') {
            Some(("DEBUG", text)) => tracing::debug!("{text}"),
            Some(("INFO", text)) => tracing::info!("{text}"),
            Some(("WARN" | "ERROR", text)) => tracing::warn!("{text}"),
            _ => tracing::warn!("{line}"),
        }
    }
}
