//! etcd's command line.

use std::net::SocketAddr;

use coracle_components::Program;
use coracle_datastore::members::{CLIENT_PORT, Member, PEER_PORT};
use coracle_host::supervisor::ChildSpec;
use coracle_pki::tls::CIPHER_SUITES;
use coracle_pki::{Authority, Leaf};
use coracle_protocol::addresses::{comma_list, loopback_like};
use coracle_protocol::flags::Flags;

use crate::seat::{HTTP_PORT, METRICS_PORT, Seat};

/// What a member that has no data takes itself to be.
pub(crate) enum Beginning<'a> {
    /// The first of a new cluster.
    New,
    /// The one among these that has no name yet.
    Among(&'a [Member]),
    /// Nothing: it has data, and must not make up a cluster if that is lost.
    Resumed,
}

/// It listens on the member's address, and on loopback.
pub(crate) fn spec(seat: &Seat<'_>, beginning: Beginning) -> ChildSpec {
    let name = &seat.own.name;
    let layout = &seat.own.layout;
    let url = |scheme, ip, port| format!("{scheme}://{}", SocketAddr::new(ip, port));
    let ip = seat.own.address;
    let local = seat.settings.local.ip();
    let both = |scheme, port| comma_list(std::collections::BTreeSet::from([local, ip].map(|ip| url(scheme, ip, port))));
    let own_peer = url("https", ip, PEER_PORT);
    let serving = layout.leaf(Leaf::EtcdServing);
    let peer = layout.leaf(Leaf::EtcdPeer);
    let entry = |member: &Member| {
        format!("{}=https://{}", if member.name.is_empty() { name } else { &member.name }, member.peer)
    };
    let (state, members) = match beginning {
        Beginning::New => ("new", format!("{name}={own_peer}")),
        Beginning::Among(members) => ("existing", comma_list(members.iter().map(entry))),
        Beginning::Resumed => ("existing", format!("{name}={own_peer}")),
    };
    let metrics = if seat.settings.exposes_metrics {
        both("http", METRICS_PORT)
    } else {
        url("http", loopback_like(local), METRICS_PORT)
    };
    // etcd refuses a choice of ciphers that cannot apply.
    let has_tls12 = !seat.settings.args.lists("tls-min-version", "TLS1.3");
    let flags =
        if has_tls12 { Flags::default().set("cipher-suites", comma_list(CIPHER_SUITES)) } else { Flags::default() };
    let args = flags
        .set("name", name)
        .path("data-dir", layout.member_dir())
        .set("initial-cluster", members)
        .set("initial-cluster-state", state)
        // It goes into the cluster's ID, by which members tell their own cluster from an earlier one at the same addresses.
        .set("initial-cluster-token", coracle_pki::random_hex::<8>())
        .set("listen-peer-urls", &own_peer)
        .set("initial-advertise-peer-urls", &own_peer)
        .set("listen-client-urls", both("https", CLIENT_PORT))
        .set("advertise-client-urls", url("https", ip, CLIENT_PORT))
        // With HTTP on a port of its own, gRPC gets its own server, on which watches cannot be starved.
        .set("listen-client-http-urls", url("https", local, HTTP_PORT))
        .set("listen-metrics-urls", metrics)
        .set("socket-reuse-address", true)
        .set("client-cert-auth", true)
        .path("trusted-ca-file", layout.trust(Authority::EtcdServer))
        .path("cert-file", serving.certificate)
        .path("key-file", serving.key)
        .set("peer-client-cert-auth", true)
        .path("peer-trusted-ca-file", layout.trust(Authority::EtcdPeer))
        .path("peer-cert-file", peer.certificate)
        .path("peer-key-file", peer.key)
        // The peer CA signs for servers alone, and a host may dial from another address than the one it is known by.
        .set("experimental-peer-skip-client-san-verification", true)
        .set("heartbeat-interval", 150)
        .set("election-timeout", 1500)
        .set("snapshot-count", crate::space::SNAPSHOT_COUNT)
        .set("experimental-compact-hash-check-enabled", true)
        .set("experimental-watch-progress-notify-interval", "5s")
        .with(&seat.settings.args);
    ChildSpec::new("etcd", seat.programs.program(Program::Etcd), args).with_heap_growth(100)
}
