//! The budget for responses that their clients do not read. Each holds up to about 700 KiB of ours.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use coracle_host::mutex::lock;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How many may have stood still for how long. A slow link moves more often than the first, and the second ends a rush.
const BUDGETS: [(usize, Duration); 2] = [(32, Duration::from_secs(10)), (96, Duration::from_millis(500))];
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// All open responses. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Stalls(Arc<Mutex<HashMap<u64, Arc<Open>>>>);

struct Open {
    source: IpAddr,
    /// Ends the connection, since a body that is never polled cannot end itself.
    stop: CancellationToken,
    /// Since when it is the client's turn, unless it is the apiserver's.
    unread_since: Mutex<Option<Instant>>,
}

/// A response's body, which counts against the budget while its client takes no more.
pub(crate) struct Watched<B> {
    body: B,
    open: Arc<Open>,
    id: u64,
    stalls: Stalls,
}

impl Stalls {
    pub(crate) fn watch<B>(&self, body: B, source: IpAddr, stop: CancellationToken) -> Watched<B> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let open = Arc::new(Open { source, stop, unread_since: Mutex::new(Some(Instant::now())) });
        lock(&self.0).insert(id, open.clone());
        Watched { body, open, id, stalls: self.clone() }
    }

    pub(crate) async fn keep_in_budget(self) -> Infallible {
        let mut was_over = false;
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let cut_off = BUDGETS.map(|(most, time)| self.sweep(most, time)).into_iter().flatten().next();
            if let Some(source) = cut_off.filter(|_| !was_over) {
                tracing::warn!("closing connections from {source}, which leaves too many responses unread");
            }
            was_over = cut_off.is_some();
        }
    }

    /// Ends the oldest of the address that has the most, until `most` are left. Returns the first such address.
    fn sweep(&self, most: usize, time: Duration) -> Option<IpAddr> {
        let mut by_source = HashMap::<IpAddr, Vec<(Duration, CancellationToken)>>::new();
        for open in lock(&self.0).values().filter(|open| !open.stop.is_cancelled()) {
            if let Some(age) = lock(&open.unread_since).map(|since| since.elapsed()).filter(|age| *age >= time) {
                by_source.entry(open.source).or_default().push((age, open.stop.clone()));
            }
        }
        by_source.values_mut().for_each(|stalled| stalled.sort_by_key(|(age, _)| *age));
        let mut first = None;
        for _ in most..by_source.values().map(Vec::len).sum() {
            let (source, stalled) = by_source.iter_mut().max_by_key(|(_, stalled)| stalled.len())?;
            stalled.pop()?.1.cancel();
            first.get_or_insert(*source);
        }
        first
    }
}

impl<B: Body + Unpin> Body for Watched<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        *lock(&self.open.unread_since) = polled.is_ready().then(Instant::now);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for Watched<B> {
    fn drop(&mut self) {
        lock(&self.stalls.0).remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures::{FutureExt, stream};
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_address_with_most_unread_responses_loses_them_and_quiet_watches_do_not_count() {
        let stalls = Stalls::default();
        tokio::spawn(stalls.clone().keep_in_budget());
        let open = |host: u8| {
            let silent = StreamBody::new(stream::pending::<Result<Frame<Bytes>, ()>>());
            stalls.watch(silent, [10, 0, 0, host].into(), CancellationToken::new())
        };
        let pager = [open(1)];
        let mut watches = Vec::from_iter((0..1000).map(|_| open(2)));
        assert!(watches.iter_mut().all(|watch| watch.frame().now_or_never().is_none()));
        tokio::time::sleep(Duration::from_secs(60)).await;

        let lists = Vec::from_iter((0..500).map(|_| open(3)));
        for (seconds, left) in [(2, 95), (10, 31), (3600, 31)] {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            let alive =
                [&pager[..], &watches, &lists].map(|all| all.iter().filter(|it| !it.open.stop.is_cancelled()).count());
            assert_eq!(alive, [1, 1000, left]);
        }
        drop((pager, watches, lists));
        assert!(lock(&stalls.0).is_empty());
    }
}
