//! Our own log, on standard error. Its last lines are also kept, for a support bundle.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const KEPT_BYTES: usize = 64 << 10;
static KEPT: Mutex<VecDeque<u8>> = Mutex::new(VecDeque::new());

/// Libraries are silent: they would report each retry, and at their detailed levels print credentials.
pub fn start(debug: bool) {
    let ours = Targets::new().with_target("coracle", if debug { Level::DEBUG } else { Level::INFO });
    let format = tracing_subscriber::fmt::layer().with_writer(|| Output).with_target(false);
    // A log that cannot be written, as on a full disk, must not end the process.
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(ours).init();
}

/// For a resident. Coracle adds the time to each line, and goes by its level.
pub(crate) fn start_relayed() {
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).without_time();
    let ours = Targets::new().with_target("coracle", Level::DEBUG);
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(ours).init();
}

/// Has a panic in any task or thread end the process, in every kind of build, after a line that names the part.
///
/// Children and pods outlive that, and the service manager starts Coracle again.
pub(crate) fn end_at_any_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("a panic");
        tracing::error!("Coracle ends, because of a fault of its own at {place}: {message}");
        std::process::abort();
    }));
}

pub(crate) fn last_lines() -> String {
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    String::from_utf8_lossy(kept.make_contiguous()).into_owned()
}

struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        // Whole lines go, since half a secret would not be recognized as one.
        while kept.len() + line.len() > KEPT_BYTES && !kept.is_empty() {
            while kept.pop_front().is_some_and(|byte| byte != b'\n') {}
        }
        kept.extend(line);
        drop(kept);
        std::io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;
    use std::time::Duration;

    use coracle_host::tasks::Tasks;

    const FAULT: &str = "CORACLE_TEST_FAULT";
    const SIGABRT: i32 = 6;

    /// It runs itself again as the process that has the fault.
    #[tokio::test]
    async fn a_task_that_panics_or_ends_early_ends_the_process_and_is_named() {
        if let Ok(fault) = std::env::var(FAULT) {
            super::start(false);
            super::end_at_any_panic();
            Tasks::default().spawn("the store", |_| async move { assert!(fault != "panic", "it has a bug") });
            return tokio::time::sleep(Duration::from_secs(60)).await;
        }
        for (fault, cause) in [("panic", "it has a bug"), ("end", "the task of the store has ended unasked")] {
            let mut itself = Command::new("sh");
            itself.args(["-c", "ulimit -c 0; exec \"$0\" \"$1\""]).arg(std::env::current_exe().unwrap());
            let ended = itself.arg(std::thread::current().name().unwrap()).env(FAULT, fault).output().unwrap();
            let log = String::from_utf8_lossy(&ended.stderr);
            assert_eq!(ended.status.signal(), Some(SIGABRT), "{log}");
            assert!(log.contains("ERROR part{the store}: Coracle ends") && log.contains(cause), "{log}");
        }
    }
}
