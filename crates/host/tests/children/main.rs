//! The supervisor, with real child processes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_host::process::Process;
use coracle_host::supervisor::{ChildSpec, Supervisor, stop_leftovers};
use coracle_host::tasks::{Tasks, wait_for};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

struct Fixture {
    dir: tempfile::TempDir,
    tasks: Tasks,
    supervisor: Supervisor,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().expect("a scratch folder");
        let tasks = Tasks::default();
        let supervisor = Supervisor::new(tasks.clone(), &dir.path().join("logs"), dir.path(), &[], &[".svc".into()]);
        Self { dir, tasks, supervisor }
    }

    fn log(&self) -> PathBuf {
        self.dir.path().join("logs/child.log")
    }

    /// Starts a child that logs its process ID and then waits.
    async fn start_sleeper(&self) -> Process {
        let starting = self.supervisor.spawn(script("echo $$; exec sleep 600")).expect("a child");
        let log = self.log();
        starting.ready(|| life(&log, 1)).await.expect("a running child")
    }
}

fn script(text: &str) -> ChildSpec {
    ChildSpec::new("child", "/bin/sh".into(), vec!["-c".into(), text.into()])
}

async fn life(log: &Path, number: usize) -> Result<Process, String> {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    text.lines().nth(number - 1).and_then(|pid| Process::find(pid.parse().ok()?)).ok_or(text)
}

async fn never() -> Result<(), String> {
    Err("not ready".into())
}

#[tokio::test]
async fn a_dead_child_is_restarted_until_the_tasks_stop() {
    let fixture = Fixture::new();
    fixture.start_sleeper().await.signal(Signal::KILL);
    let log = fixture.log();
    let second = tokio::time::timeout(Duration::from_secs(60), wait_for("a restart", || life(&log, 2))).await.unwrap();
    fixture.tasks.stop().await;
    assert!(!second.is_running());
}

#[tokio::test]
async fn a_child_that_cannot_start_is_quoted() {
    let fixture = Fixture::new();
    let starting = fixture.supervisor.spawn(script("echo 'Error: unknown flag: --x' >&2; echo Usage; exit 3")).unwrap();
    let error = starting.ready(never).await.unwrap_err().to_string();
    let log = fixture.log().display().to_string();
    assert_eq!(
        error,
        format!("child cannot start: it exited with status 3: Error: unknown flag: --x (full log: {log})")
    );
    fixture.tasks.stop().await;
}

#[tokio::test]
async fn a_child_that_ignores_sigterm_is_killed() {
    let fixture = Fixture::new();
    let starting = fixture.supervisor.spawn(script("trap '' TERM; echo $$; exec sleep 600")).unwrap();
    let log = fixture.log();
    let child = starting.ready(|| life(&log, 1)).await.unwrap();
    fixture.tasks.stop().await;
    assert!(!child.is_running());
}

#[tokio::test]
async fn a_child_that_is_given_up_is_killed_without_a_stop_and_stays_down() {
    let fixture = Fixture::new();
    let given_up = CancellationToken::new();
    let spec = script("trap '' TERM; echo $$; exec sleep 600").until(given_up.clone());
    let log = fixture.log();
    let child = fixture.supervisor.spawn(spec.clone()).unwrap().ready(|| life(&log, 1)).await.unwrap();
    given_up.cancel();
    let has_ended = || async { if child.is_running() { never().await } else { Ok(()) } };
    tokio::time::timeout(Duration::from_secs(60), wait_for("its end", has_ended)).await.unwrap();

    let error = fixture.supervisor.spawn(spec).unwrap().ready(never).await.unwrap_err().to_string();
    assert!(error.contains("it was stopped"), "{error}");
    fixture.tasks.stop().await;
    assert_eq!(std::fs::read_to_string(log).unwrap().lines().count(), 1);
}

#[tokio::test]
async fn a_child_inherits_only_what_it_needs() {
    let fixture = Fixture::new();
    let starting = fixture.supervisor.spawn(script("echo \"[$CARGO_PKG_NAME] $NO_PROXY\"; exit 1")).unwrap();
    let error = starting.ready(never).await.unwrap_err().to_string();
    assert!(std::env::var("CARGO_PKG_NAME").is_ok());
    assert!(error.contains(": [] ") && error.contains(".svc"), "{error}");
    fixture.tasks.stop().await;
}

#[tokio::test]
async fn a_child_collects_garbage_sooner_than_go_would_unless_it_is_given_another_growth() {
    let child = || script("echo \"<$GOGC>\"; exit 1");
    for (spec, growth) in [(child(), "50"), (child().with_heap_growth(100), "100")] {
        let fixture = Fixture::new();
        let error = fixture.supervisor.spawn(spec).unwrap().ready(never).await.unwrap_err().to_string();
        assert!(error.contains(&format!("<{}>", std::env::var("GOGC").unwrap_or(growth.into()))), "{error}");
        fixture.tasks.stop().await;
    }
}

#[tokio::test]
async fn leftovers_are_stopped_unless_their_id_has_changed_hands() {
    let fixture = Fixture::new();
    let child = fixture.start_sleeper().await;
    let record = fixture.dir.path().join("children/child");
    let truthful = std::fs::read_to_string(&record).unwrap();

    let mut stale: serde_json::Value = serde_json::from_str(&truthful).unwrap();
    stale["start_ticks"] = 1.into();
    std::fs::write(&record, stale.to_string()).unwrap();
    std::fs::write(record.with_file_name("cut-short"), "").unwrap();
    stop_leftovers(fixture.dir.path()).await.unwrap();
    assert!(child.is_running());

    std::fs::write(&record, truthful).unwrap();
    stop_leftovers(fixture.dir.path()).await.unwrap();
    assert!(!child.is_running());
    fixture.tasks.stop().await;
}

#[tokio::test]
async fn a_restart_returns_once_the_next_life_is_ready() {
    let fixture = Fixture::new();
    let first = fixture.start_sleeper().await;
    let log = fixture.log();
    fixture.supervisor.restart("child", || async { life(&log, 2).await.map(drop) }).await;
    assert!(!first.is_running() && life(&log, 2).await.is_ok());
    fixture.supervisor.restart("unknown", never).await;

    let paused = fixture.supervisor.pause("child").await;
    assert!(life(&log, 3).await.is_err());
    paused.resume(|| async { life(&log, 3).await.map(drop) }).await;
    fixture.tasks.stop().await;
}
