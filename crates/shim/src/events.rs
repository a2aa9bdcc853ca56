//! Tells containerd what happens, in order. It may be restarting, so each event is tried for a while.

use std::time::{Duration, SystemTime};

use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use containerd_shim_protos::shim::event::Envelope;
use containerd_shim_protos::shim::events::ForwardRequest;
use containerd_shim_protos::shim_async::{Client, EventsClient};
use containerd_shim_protos::ttrpc::context;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

const ANSWER_TIME: Duration = Duration::from_secs(5);
/// A containerd that starts asks for the state of every container, so it does not need older ones.
const LIFETIME: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Events {
    namespace: String,
    queue: mpsc::UnboundedSender<Entry>,
}

enum Entry {
    Event(Box<ForwardRequest>, Instant),
    /// Dropped when its turn comes.
    Mark(oneshot::Sender<()>),
}

/// As `Any::pack`, which would load the descriptors of all messages.
pub(crate) fn packed<M: Message>(package: &str, message: &M) -> Any {
    Any {
        type_url: format!("{package}.{}", M::NAME),
        value: message.write_to_bytes().unwrap_or_default(),
        ..Default::default()
    }
}

impl Events {
    pub(crate) fn start(namespace: &str, address: &str) -> Self {
        let (queue, entries) = mpsc::unbounded_channel();
        tokio::spawn(forward(format!("unix://{}", address.trim_start_matches("unix://")), entries));
        Self { namespace: namespace.to_owned(), queue }
    }

    pub(crate) fn publish(&self, topic: &str, event: &impl Message) {
        let envelope = Envelope {
            timestamp: Some(SystemTime::now().into()).into(),
            namespace: self.namespace.clone(),
            topic: topic.to_owned(),
            event: Some(packed("containerd.events", event)).into(),
            ..Default::default()
        };
        let request = ForwardRequest { envelope: Some(envelope).into(), ..Default::default() };
        let _ = self.queue.send(Entry::Event(request.into(), Instant::now() + LIFETIME));
    }

    /// Waits a while for containerd to have all that has been published.
    pub(crate) async fn flush(&self) {
        let (mark, has_passed) = oneshot::channel();
        let _ = self.queue.send(Entry::Mark(mark));
        let _ = timeout(ANSWER_TIME, has_passed).await;
    }
}

/// It connects for each, since a connection that is kept costs both sides memory.
async fn forward(address: String, mut entries: mpsc::UnboundedReceiver<Entry>) {
    while let Some(entry) = entries.recv().await {
        let (request, expiry) = match entry {
            Entry::Event(request, expiry) => (request, expiry),
            Entry::Mark(mark) => {
                drop(mark);
                continue;
            }
        };
        let send = async || {
            EventsClient::new(Client::connect(&address).await?)
                .forward(context::with_duration(ANSWER_TIME), &request)
                .await
        };
        while Instant::now() < expiry && send().await.is_err() {
            sleep(RETRY).await;
        }
    }
}
