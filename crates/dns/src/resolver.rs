//! A resolver: its zone, its upstreams, and what it can be told.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use coracle_host::resident::Duty;
use coracle_host::tasks::BoxError;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::additions::Additions;
use crate::follow::{Listing, LiveZone};
use crate::forward::Forwarder;
use crate::respond::Responder;
use crate::zone::{Hosts, Services, Slices, Zone};

/// What does not change while a resolver runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// Where it listens on the node. It never forwards to those.
    pub own_addresses: Vec<SocketAddr>,
    /// The cluster domain, such as `cluster.local`.
    pub cluster_domain: String,
    /// The pod and service ranges. Reverse look-ups in them are never forwarded.
    pub cluster_ranges: Vec<IpNet>,
}

/// What a resolver knows of its host and of the nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surroundings {
    /// Servers for all other names, in order of preference. With none, those names get SERVFAIL.
    pub upstreams: Vec<SocketAddr>,
    /// The host's, through which a node's name must not catch another name.
    pub search_domains: Vec<String>,
    /// The only sources that are answered on the node's addresses.
    pub allowed_clients: Vec<IpNet>,
    /// Their names are answered only where the upstreams have nothing.
    pub nodes: BTreeMap<String, Vec<IpAddr>>,
}

/// Cluster names get SERVFAIL until both kinds have been listed, and all others until the additions are known.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the types say it")]
pub enum News {
    Services(Listing<Service>),
    Slices(Listing<EndpointSlice>),
    Surroundings(Surroundings),
    /// The data of the operator's ConfigMap.
    Additions {
        /// The last that could be read.
        good: BTreeMap<String, String>,
        /// The present one, if it has a mistake.
        mistaken: BTreeMap<String, String>,
    },
}

/// Answers on the sockets that it is given.
pub struct Resolver {
    zone: Arc<LiveZone>,
    forwarder: Arc<Forwarder>,
    responder: Arc<Responder>,
    listed: Mutex<(Services, Slices)>,
}

impl Duty for Resolver {
    const NAME: &'static str = "coracle-dns";
    type Config = Config;
    type News = News;

    fn new(config: Config) -> Result<Self, BoxError> {
        let zone = Arc::new(LiveZone::new(Zone::new(&config.cluster_domain, config.cluster_ranges)?));
        let forwarder = Arc::new(Forwarder::new(config.own_addresses));
        let responder = Arc::new(Responder::new(zone.clone(), forwarder.clone()));
        Ok(Self { zone, forwarder, responder, listed: Mutex::default() })
    }

    fn learn(&self, news: News) -> Result<(), BoxError> {
        let listed = || self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        match news {
            News::Services(listing) => self.zone.follow(&mut listed().0, listing),
            News::Slices(listing) => self.zone.follow(&mut listed().1, listing),
            News::Surroundings(Surroundings { upstreams, search_domains, allowed_clients, nodes }) => {
                self.forwarder.set_upstreams(upstreams);
                *self.responder.allowed_clients.write().unwrap_or_else(PoisonError::into_inner) = allowed_clients;
                let mut names = self.responder.nodes.write().unwrap_or_else(PoisonError::into_inner);
                names.set_search_domains(&search_domains);
                names.set_nodes(nodes.iter().map(|(name, ips)| (&name[..], &ips[..])));
            }
            News::Additions { good, mistaken } => {
                let additions = Additions::parse(&good).unwrap_or_default().withholding(&mistaken);
                self.zone.set_hosts(Hosts::new(&additions.hosts));
                self.forwarder.set_stub_domains(&additions.stub_domains);
                self.forwarder.withhold(&additions.withheld);
                let _ = self.responder.has_additions.set(());
            }
        }
        Ok(())
    }

    fn serve(
        &self,
        label: &str,
        socket: OwnedFd,
        leave: CancellationToken,
    ) -> io::Result<impl Future<Output = ()> + Send + 'static> {
        crate::listen::serve(label, socket, self.responder.clone(), leave)
    }
}
