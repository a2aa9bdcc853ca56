//! One container, from its creation to its deletion.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use containerd_shim_protos::api::{CreateTaskRequest, Status};
use containerd_shim_protos::events::task::{TaskCreate, TaskDelete, TaskExecStarted, TaskExit, TaskOOM, TaskStart};
use containerd_shim_protos::topics;
use rustix::process::{Signal, kill_process};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::bundle::Spec;
use crate::cgroup::Cgroup;
use crate::events::Events;
use crate::process::{Exit, Process};
use crate::runc::Runc;
use crate::stdio::Streams;
use crate::{Error, lock, reaper, rootfs};

const SIGKILL: u32 = 9;
/// For how long a container's end waits for those of the processes that were run in it.
const EXECS_TIME: Duration = Duration::from_secs(10);

/// With its specification.
type Exec = (Arc<Process>, Vec<u8>);

pub(crate) struct Container {
    pub(crate) runc: Runc,
    pub(crate) first: Arc<Process>,
    pub(crate) cgroup: Cgroup,
    pub(crate) is_paused: AtomicBool,
    execs: Mutex<HashMap<String, Exec>>,
    has_own_pids: bool,
    events: Events,
}

impl Container {
    /// If it fails, nothing of the container is left.
    pub(crate) async fn create(request: CreateTaskRequest, runc: Runc, events: Events) -> Result<Arc<Self>, Error> {
        let CreateTaskRequest { id, bundle, rootfs: mounts, terminal, stdin, stdout, stderr, .. } = request;
        let has_own_pids = Spec::read(&runc.bundle)?.has_own_pids();
        runc.leave_notes()?;
        let first = Arc::new(Process::new(id.clone(), Streams { stdin, stdout, stderr, is_terminal: terminal }));
        let make = async {
            rootfs::attach(mounts.clone(), runc.bundle.join("rootfs")).await?;
            let flags = [("--no-pivot", runc.options.no_pivot_root), ("--no-new-keyring", runc.options.no_new_keyring)];
            let call =
                runc.call("create")?.with(["--bundle", &bundle]).with(flags.iter().filter(|it| it.1).map(|it| it.0));
            let status = first.make(&runc, call, "init.pid").await?;
            Ok((status, Cgroup::of(first.number())?))
        };
        let (status, cgroup) = match make.await {
            Ok(made) => made,
            Err(error) => return clear_away(&runc, &first).await.and(Err(error)),
        };
        let created =
            TaskCreate { container_id: id, bundle, rootfs: mounts, pid: first.number(), ..Default::default() };
        events.publish(topics::TASK_CREATE_EVENT_TOPIC, &created);
        let container = Arc::new(Self {
            runc,
            first,
            cgroup,
            is_paused: false.into(),
            execs: Mutex::default(),
            has_own_pids,
            events,
        });
        tokio::spawn(container.clone().see_out_first(status));
        Ok(container)
    }

    /// An empty ID stands for the first.
    pub(crate) fn process(&self, id: &str) -> Result<Arc<Process>, Error> {
        if id.is_empty() {
            return Ok(self.first.clone());
        }
        lock(&self.execs)
            .get(id)
            .map(|(process, _)| process.clone())
            .ok_or_else(|| Error::Unknown(format!("the process {id}")))
    }

    pub(crate) fn status_of(&self, process: &Process) -> Status {
        match (process.exit(), process.has_started.get()) {
            (Some(_), _) => Status::STOPPED,
            _ if self.is_paused.load(Ordering::Relaxed) => Status::PAUSED,
            (None, Some(())) => Status::RUNNING,
            (None, None) => Status::CREATED,
        }
    }

    pub(crate) fn add(&self, process: Process, spec: Vec<u8>) -> Result<(), Error> {
        self.require_alive()?;
        if self.process(&process.id).is_ok() {
            return Err(Error::Taken(format!("the process {}", process.id)));
        }
        lock(&self.execs).insert(process.id.clone(), (process.into(), spec));
        Ok(())
    }

    pub(crate) async fn start(self: Arc<Self>, id: &str) -> Result<u32, Error> {
        let process = self.process(id)?;
        let _starting = process.starting.lock().await;
        self.require_alive()?;
        if self.status_of(&process) != Status::CREATED {
            return Err(Error::Untimely("the process has been started, or its container is paused"));
        }
        let container_id = self.runc.id.clone();
        if id.is_empty() {
            self.runc.call("start")?.run().await?;
            self.events.publish(
                topics::TASK_START_EVENT_TOPIC,
                &TaskStart { container_id, pid: process.number(), ..Default::default() },
            );
        } else {
            let status = self.run_in(&process).await.inspect_err(|_| _ = process.end(0))?;
            let started =
                TaskExecStarted { container_id, exec_id: id.to_owned(), pid: process.number(), ..Default::default() };
            self.events.publish(topics::TASK_EXEC_STARTED_EVENT_TOPIC, &started);
            let container = self.clone();
            let process = process.clone();
            tokio::spawn(async move { container.tell_end(&process, status.await.unwrap_or(255)).await });
        }
        let _ = process.has_started.set(());
        Ok(process.number())
    }

    async fn run_in(&self, process: &Process) -> Result<oneshot::Receiver<reaper::Status>, Error> {
        let spec = lock(&self.execs).get_mut(&process.id).map(|(_, spec)| std::mem::take(spec)).unwrap_or_default();
        let call = self.runc.call("exec")?.with(["--detach"]).with_file("--process", &spec)?;
        let pid_file = format!("{:.16}.pid", coracle_pki::sha256_hex(process.id.as_bytes()));
        let outcome = process.make(&self.runc, call, &pid_file).await;
        coracle_host::fs::remove_file(&self.runc.bundle.join(pid_file))?;
        outcome
    }

    pub(crate) async fn signal(&self, id: &str, signal: u32, to_all: bool) -> Result<(), Error> {
        let process = self.process(id)?;
        let pid = process.pid().ok_or(Error::Untimely("the process has not been started"))?;
        let is_alive = || self.runc.reaper.awaits(pid);
        if !is_alive() {
            return Err(Error::Finished);
        }
        if id.is_empty() {
            // The runtime knows that it has ended a moment before we do.
            let has_ended = |cause: &str| {
                ["not running", "no such process"].iter().any(|words| cause.to_lowercase().contains(words))
            };
            return self.runc.signal(signal, to_all).await.map_err(|error| match error {
                Error::Runtime { cause, .. } if !is_alive() || has_ended(&cause) => Error::Finished,
                other => other,
            });
        }
        Ok(kill_process(pid, Signal::from_named_raw(signal.cast_signed()).ok_or(rustix::io::Errno::INVAL)?)?)
    }

    pub(crate) async fn delete(&self, id: &str) -> Result<(u32, Exit), Error> {
        let process = self.process(id)?;
        drop(process.starting.lock().await);
        if process.has_started.get().is_some() && process.exit().is_none() {
            return Err(Error::Untimely("the process is running"));
        }
        if !id.is_empty() {
            process.relays.finish().await;
            lock(&self.execs).remove(id);
            return Ok((process.number(), process.end(0)));
        }
        for exec in self.execs() {
            exec.end(0);
            exec.relays.finish().await;
        }
        clear_away(&self.runc, &process).await?;
        let exit = process.ended().await;
        let deleted = TaskDelete {
            container_id: self.runc.id.clone(),
            pid: process.number(),
            exit_status: exit.status,
            exited_at: exit.time(),
            ..Default::default()
        };
        self.events.publish(topics::TASK_DELETE_EVENT_TOPIC, &deleted);
        Ok((process.number(), exit))
    }

    pub(crate) fn execs(&self) -> Vec<Arc<Process>> {
        lock(&self.execs).values().map(|(process, _)| process.clone()).collect()
    }

    fn require_alive(&self) -> Result<(), Error> {
        let is_alive = self.first.pid().is_some_and(|pid| self.runc.reaper.awaits(pid));
        is_alive.then_some(()).ok_or(Error::Untimely("the container has stopped"))
    }

    /// Tells of each kill for lack of memory, and then of the end. The kubelet's reason `OOMKilled` needs that order.
    async fn see_out_first(self: Arc<Self>, mut status: oneshot::Receiver<reaper::Status>) {
        let mut alarm = self.cgroup.alarm();
        let mut told = 0;
        let mut ran_short = false;
        let status = loop {
            let status = tokio::select! {
                status = &mut status => Some(status.unwrap_or(255)),
                () = alarm.ring(&self.cgroup, &mut ran_short) => None,
            };
            let is_uncounted = ran_short && status == Some(128 + SIGKILL) && self.cgroup.is_gone();
            let kills = self.cgroup.oom_kills().max(is_uncounted.into());
            if kills > told {
                told = kills;
                self.events.publish(
                    topics::TASK_OOM_EVENT_TOPIC,
                    &TaskOOM { container_id: self.runc.id.clone(), ..Default::default() },
                );
            }
            if let Some(status) = status {
                break status;
            }
        };
        if !self.has_own_pids {
            let _ = self.runc.signal(SIGKILL, true).await;
        }
        let execs_have_ended = async {
            for exec in self.execs() {
                drop(exec.starting.lock().await);
                if exec.has_started.get().is_some() {
                    exec.ended().await;
                }
            }
        };
        let _ = timeout(EXECS_TIME, execs_have_ended).await;
        if told > 0 {
            self.events.flush().await;
        }
        self.tell_end(&self.first, status).await;
    }

    async fn tell_end(&self, process: &Process, status: reaper::Status) {
        let _started = process.starting.lock().await;
        let exit = TaskExit {
            container_id: self.runc.id.clone(),
            id: process.id.clone(),
            pid: process.number(),
            exit_status: status,
            exited_at: process.end(status).time(),
            ..Default::default()
        };
        self.events.publish(topics::TASK_EXIT_EVENT_TOPIC, &exit);
    }
}

async fn clear_away(runc: &Runc, first: &Process) -> Result<(), Error> {
    if first.pid().is_some() {
        runc.call("delete")?.with(["--force"]).run().await?;
    }
    first.relays.finish().await;
    Ok(rootfs::detach(runc.bundle.join("rootfs")).await?)
}
