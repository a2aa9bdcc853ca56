//! containerd's Task service.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use containerd_shim_protos::api::{self, Empty};
use containerd_shim_protos::events::task::{TaskExecAdded, TaskPaused, TaskResumed};
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::shim::oci::Options;
use containerd_shim_protos::shim_async::{Task, create_task};
use containerd_shim_protos::topics;
use containerd_shim_protos::ttrpc::Result;
use containerd_shim_protos::ttrpc::r#async::{Server, TtrpcContext};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::container::Container;
use crate::events::Events;
use crate::process::Process;
use crate::reaper::Reaper;
use crate::runc::Runc;
use crate::stdio::Streams;
use crate::{Error, lock, metrics};

/// Their messages are the same.
const SERVICES: [&str; 2] = ["containerd.task.v2.Task", "containerd.task.v3.Task"];
/// For the answer to the request to shut down.
const PARTING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Service {
    namespace: String,
    /// `None` while one is being created.
    containers: Arc<Mutex<HashMap<String, Option<Arc<Container>>>>>,
    reaper: Reaper,
    events: Events,
    is_done: CancellationToken,
}

/// Returns once containerd has no more use for the shim.
pub(crate) async fn serve(
    listener: UnixListener,
    socket: &Path,
    namespace: &str,
    events_address: String,
) -> std::result::Result<(), Error> {
    // The containers would lose their output and their exit status.
    let _ignored = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let service = Service {
        namespace: namespace.to_owned(),
        containers: Arc::default(),
        reaper: Reaper::start()?,
        events: Events::start(namespace, &events_address),
        is_done: CancellationToken::new(),
    };
    let named =
        |name: &str| create_task(Arc::new(service.clone())).into_values().map(|it| (name.to_owned(), it)).next();
    let mut server = Server::new()
        .add_listener(listener.try_into()?)
        .register_service(SERVICES.into_iter().filter_map(named).collect());
    server.start().await?;
    service.is_done.cancelled().await;
    coracle_host::fs::remove_file(socket)?;
    service.events.flush().await;
    let _ = tokio::time::timeout(PARTING_TIME, server.shutdown()).await;
    Ok(())
}

/// For work that must not be left half done when its caller's time is up.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = std::result::Result<T, Error>> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::spawn(work).await.map_err(|error| Error::Io(error.into()))?;
    coracle_host::heap::trim();
    Ok(outcome?)
}

impl Service {
    fn container(&self, id: &str) -> std::result::Result<Arc<Container>, Error> {
        lock(&self.containers).get(id).cloned().flatten().ok_or_else(|| Error::Unknown(format!("the container {id}")))
    }

    async fn add(self, request: api::CreateTaskRequest) -> std::result::Result<u32, Error> {
        let id = request.id.clone();
        let runc = Runc {
            id: id.clone(),
            bundle: request.bundle.clone().into(),
            options: Options::parse_from_bytes(&request.options.value)?,
            namespace: self.namespace.clone(),
            reaper: self.reaper.clone(),
        };
        if !request.checkpoint.is_empty() {
            return Err(Error::Untimely("this pod was started on a host without criu, and must be started anew"));
        }
        if lock(&self.containers).contains_key(&id) {
            return Err(Error::Taken(format!("the container {id}")));
        }
        lock(&self.containers).insert(id.clone(), None);
        let outcome = Container::create(request, runc, self.events.clone()).await;
        lock(&self.containers).remove(&id);
        let container = outcome?;
        lock(&self.containers).insert(id, Some(container.clone()));
        Ok(container.first.number())
    }

    async fn set_paused(&self, id: &str, is_paused: bool) -> Result<()> {
        let container = self.container(id)?;
        to_the_end(async move {
            container.runc.call(if is_paused { "pause" } else { "resume" })?.run().await?;
            container.is_paused.store(is_paused, Ordering::Relaxed);
            Ok(())
        })
        .await
    }
}

#[async_trait::async_trait]
impl Task for Service {
    async fn create(&self, _: &TtrpcContext, request: api::CreateTaskRequest) -> Result<api::CreateTaskResponse> {
        Ok(api::CreateTaskResponse { pid: to_the_end(self.clone().add(request)).await?, ..Default::default() })
    }

    async fn start(&self, _: &TtrpcContext, request: api::StartRequest) -> Result<api::StartResponse> {
        let container = self.container(&request.id)?;
        let pid = to_the_end(async move { container.start(&request.exec_id).await }).await?;
        Ok(api::StartResponse { pid, ..Default::default() })
    }

    async fn delete(&self, _: &TtrpcContext, request: api::DeleteRequest) -> Result<api::DeleteResponse> {
        let container = self.container(&request.id)?;
        let containers = self.containers.clone();
        let deletion = async move {
            let outcome = container.delete(&request.exec_id).await?;
            lock(&containers).retain(|id, _| *id != request.id || !request.exec_id.is_empty());
            Ok(outcome)
        };
        let (pid, exit) = to_the_end(deletion).await?;
        Ok(api::DeleteResponse { pid, exit_status: exit.status, exited_at: exit.time(), ..Default::default() })
    }

    async fn state(&self, _: &TtrpcContext, request: api::StateRequest) -> Result<api::StateResponse> {
        let container = self.container(&request.id)?;
        let process = container.process(&request.exec_id)?;
        let Streams { stdin, stdout, stderr, is_terminal } = &process.streams;
        Ok(api::StateResponse {
            id: process.id.clone(),
            bundle: container.runc.bundle.display().to_string(),
            pid: process.number(),
            status: container.status_of(&process).into(),
            stdin: stdin.clone(),
            stdout: stdout.clone(),
            stderr: stderr.clone(),
            terminal: *is_terminal,
            exit_status: process.exit().map_or(0, |exit| exit.status),
            exited_at: process.exit().map(|exit| exit.time()).unwrap_or_default(),
            ..Default::default()
        })
    }

    async fn exec(&self, _: &TtrpcContext, request: api::ExecProcessRequest) -> Result<Empty> {
        let api::ExecProcessRequest { id, exec_id, terminal, stdin, stdout, stderr, spec, .. } = request;
        let process = Process::new(exec_id.clone(), Streams { stdin, stdout, stderr, is_terminal: terminal });
        self.container(&id)?.add(process, spec.unwrap_or_default().value)?;
        self.events.publish(
            topics::TASK_EXEC_ADDED_EVENT_TOPIC,
            &TaskExecAdded { container_id: id, exec_id, ..Default::default() },
        );
        Ok(Empty::new())
    }

    async fn wait(&self, _: &TtrpcContext, request: api::WaitRequest) -> Result<api::WaitResponse> {
        let process = self.container(&request.id)?.process(&request.exec_id)?;
        let exit = process.ended().await;
        Ok(api::WaitResponse { exit_status: exit.status, exited_at: exit.time(), ..Default::default() })
    }

    async fn kill(&self, _: &TtrpcContext, request: api::KillRequest) -> Result<Empty> {
        self.container(&request.id)?.signal(&request.exec_id, request.signal, request.all).await?;
        Ok(Empty::new())
    }

    async fn resize_pty(&self, _: &TtrpcContext, request: api::ResizePtyRequest) -> Result<Empty> {
        let process = self.container(&request.id)?.process(&request.exec_id)?;
        drop(process.starting.lock().await);
        process.terminal.get().map_or(Ok(()), |it| it.resize(request.width, request.height)).map_err(Error::Io)?;
        Ok(Empty::new())
    }

    async fn close_io(&self, _: &TtrpcContext, request: api::CloseIORequest) -> Result<Empty> {
        let process = self.container(&request.id)?.process(&request.exec_id)?;
        process.relays.close_input();
        Ok(Empty::new())
    }

    async fn pause(&self, _: &TtrpcContext, request: api::PauseRequest) -> Result<Empty> {
        self.set_paused(&request.id, true).await?;
        self.events
            .publish(topics::TASK_PAUSED_EVENT_TOPIC, &TaskPaused { container_id: request.id, ..Default::default() });
        Ok(Empty::new())
    }

    async fn resume(&self, _: &TtrpcContext, request: api::ResumeRequest) -> Result<Empty> {
        self.set_paused(&request.id, false).await?;
        self.events
            .publish(topics::TASK_RESUMED_EVENT_TOPIC, &TaskResumed { container_id: request.id, ..Default::default() });
        Ok(Empty::new())
    }

    async fn update(&self, _: &TtrpcContext, request: api::UpdateTaskRequest) -> Result<Empty> {
        let container = self.container(&request.id)?;
        to_the_end(async move {
            container.runc.call("update")?.with_file("--resources", &request.resources.value)?.run().await
        })
        .await?;
        Ok(Empty::new())
    }

    async fn pids(&self, _: &TtrpcContext, request: api::PidsRequest) -> Result<api::PidsResponse> {
        let container = self.container(&request.id)?;
        // A containerd that starts drops each task without a process, and its exit code with it. A Job that
        // succeeded meanwhile would run again, so the first process counts until the task is deleted.
        let all =
            BTreeSet::from_iter(container.cgroup.processes().into_iter().chain([container.first.number()])).into_iter();
        Ok(api::PidsResponse {
            processes: all.map(|pid| api::ProcessInfo { pid, ..Default::default() }).collect(),
            ..Default::default()
        })
    }

    async fn stats(&self, _: &TtrpcContext, request: api::StatsRequest) -> Result<api::StatsResponse> {
        Ok(api::StatsResponse {
            stats: Some(metrics::of(&self.container(&request.id)?.cgroup)).into(),
            ..Default::default()
        })
    }

    async fn connect(&self, _: &TtrpcContext, request: api::ConnectRequest) -> Result<api::ConnectResponse> {
        let task_pid = self.container(&request.id).map_or(0, |container| container.first.number());
        Ok(api::ConnectResponse { shim_pid: std::process::id(), task_pid, ..Default::default() })
    }

    async fn shutdown(&self, _: &TtrpcContext, _: api::ShutdownRequest) -> Result<Empty> {
        if lock(&self.containers).is_empty() {
            self.is_done.cancel();
        }
        Ok(Empty::new())
    }
}
