//! Coracle's side: what the API says of Services and EndpointSlices, as news for a resolver.

use std::time::Duration;

use coracle_kube::api::Object;
use coracle_kube::watch::Watch;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::follow::Listing;
use crate::resolver::News;

/// Whole objects are held one page at a time, so this sets the peak of memory.
const PAGE_SIZE: u32 = 50;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch is renewed this often, which is also how a silently dead connection is noticed.
const WATCH_SECONDS: u32 = 60;

/// It begins with a list of each kind.
pub struct Feed {
    services: Kind<Service>,
    slices: Kind<EndpointSlice>,
}

struct Kind<K> {
    watch: Watch<K>,
    is_listed: bool,
}

impl Feed {
    /// `client` must be allowed to list and watch both kinds in all namespaces.
    pub fn new(client: &Client) -> Self {
        Self { services: Kind::new(client), slices: Kind::new(client) }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> News {
        tokio::select! {
            listing = self.services.next() => News::Services(listing),
            listing = self.slices.next() => News::Slices(listing),
        }
    }

    /// Whether a resolver that has had all the news knows the cluster's names.
    pub fn is_listed(&self) -> bool {
        self.services.is_listed && self.slices.is_listed
    }
}

impl<K: Object<DynamicType = ()>> Kind<K> {
    fn new(client: &Client) -> Self {
        let config = Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        Self { watch: Watch::new(Api::all(client.clone()), config).never_resumed(PAGE_TIMEOUT), is_listed: false }
    }

    async fn next(&mut self) -> Listing<K> {
        let lean = |mut object: K| {
            object.meta_mut().managed_fields = None;
            Box::new(object)
        };
        match self.watch.next().await {
            Event::Init => Listing::Begins,
            Event::InitApply(object) => Listing::Has(lean(object)),
            Event::InitDone => {
                self.is_listed = true;
                Listing::Ends
            }
            Event::Apply(object) => Listing::Changed(lean(object)),
            Event::Delete(object) => Listing::Deleted(lean(object)),
        }
    }
}
