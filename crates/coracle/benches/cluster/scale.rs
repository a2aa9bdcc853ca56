//! The usual load on a server, and ten times as much. No figure may grow faster than the load.

use std::time::Instant;

use coracle_lab::HostSpec;
use coracle_pki::{Leaf, SigningRequest, Time};
use coracle_protocol::client::{Proof, ServerClient};
use coracle_protocol::routes::{CONNECT, NODE_NAME_HEADER, NODE_PASSWORD_HEADER, TUNNEL_PROTOCOL};
use coracle_protocol::token::Token;
use futures::{StreamExt, stream};
use http::Method;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use crate::peers::node::seconds;
use crate::peers::side::Side;
use crate::rig::{Machine, Site};
use crate::{mebibytes, peers};

pub const GROWTH: usize = 10;
pub const OBJECTS: usize = 5000;
pub const OBJECT_BYTES: usize = 256;
const SERVICES: usize = 100;
const AGENTS: usize = 50;
const JOINS_AT_ONCE: usize = 25;
const ADDRESS: &str = "10.200.0.1:6443";
const MEASURES: [&str; 5] = [
    "Creating the Services, until DNS and kube-proxy have all, s",
    "Restart to API ready, s",
    "Joining the agents and opening their tunnels, s",
    "Coracle's own anonymous memory with all of it, MiB",
    "The node's, MiB",
];

pub fn run() {
    coracle_host::kernel::raise_open_files_limit();
    let [usual, large] = [1, GROWTH].map(measure);
    for (at, measure) in MEASURES.into_iter().enumerate() {
        let ratio = large[at] / usual[at];
        println!("| {measure} | {:.1} | {:.1} | {ratio:.1}{} |", usual[at], large[at], verdict(ratio));
    }
}

/// What follows a ratio in the table.
pub fn verdict(ratio: f64) -> &'static str {
    if ratio > GROWTH as f64 { ", **missed**" } else { "" }
}

fn measure(times: usize) -> [f64; 5] {
    let site = Site::new();
    let (server, agents) = (site.node(HostSpec::new("server", 1)), site.machine(HostSpec::new("agents", 2)));
    server.start("coracle server");
    let side = Side::coracle();
    (0..times).for_each(|_| side.create_config_maps(&server, OBJECTS, OBJECT_BYTES));
    assert_eq!(Side::count_config_maps(&server), OBJECTS * times);

    let services = seconds(|| {
        (0..times).for_each(|_| side.create(&server, "services", r#""spec": {"ports": [{"port": 80}]}"#, SERVICES));
        let count =
            |script: &str| server.until(&format!("echo \"<$({script} | wc -l)>\""), &format!("<{}>", SERVICES * times));
        count("nft list map ip kube-proxy no-endpoint-services | grep -o load-");
        server.sh("kubectl get services -o name | sed -n 's,service/\\(load-.*\\),\\1.default.svc.cluster.local,p' > /root/names");
        count("dig +short @10.43.0.10 -f /root/names");
    });

    server.stop();
    let restart = seconds(|| {
        server.launch_again();
        server.wait_for_log("the API is up");
    });
    server.wait_until_ready();
    let (began, (_runtime, tunnels)) = (Instant::now(), connect_agents(&server, &agents, AGENTS * times));
    let joins = began.elapsed().as_secs_f64();
    let memory = [mebibytes(&server, "status", "RssAnon:"), peers::node::totals(&server)[0]];
    assert!(!tunnels.iter().any(AbortHandle::is_finished), "a tunnel has ended");
    [services, restart, joins, memory[0], memory[1]]
}

/// Returns the tunnels, and the runtime that keeps them open.
fn connect_agents(server: &Machine, from: &Machine, count: usize) -> (Runtime, Vec<AbortHandle>) {
    let token: Token = server.sh("cat /var/lib/coracle/server/agent-token").parse().unwrap();
    let (ca, dir) = (server.sh("cat /var/lib/coracle/server/tls/server-ca.crt"), tempfile::tempdir().unwrap());
    let connect = async |number: usize| {
        let (name, request) = (format!("node-{number}"), SigningRequest::new().unwrap());
        let joining =
            ServerClient::new(&ca, Proof { certificate: None, token: Some(("node", &token.credential)) }).unwrap();
        let asking = joining.request(Method::POST, ADDRESS, &format!("{}.crt", Leaf::KubeletClient.stem()));
        let asking = asking.header(NODE_NAME_HEADER, &name).header(NODE_PASSWORD_HEADER, number).body(request.der());
        let files = Leaf::KubeletClient.files(&dir.path().join(name));
        std::fs::create_dir_all(files.key.parent().unwrap()).unwrap();
        request.complete(&files, &joining.text(ADDRESS, asking).await.unwrap(), Time::now_utc()).unwrap();

        let node = ServerClient::new(&ca, Proof { certificate: Some(&files), token: None }).unwrap();
        let dial = node
            .request(Method::GET, ADDRESS, CONNECT)
            .header("connection", "Upgrade")
            .header("upgrade", TUNNEL_PROTOCOL);
        let connection = node.send(ADDRESS, dial).await.unwrap().upgrade().await.unwrap();
        tokio::spawn(coracle_tunnel::serve(connection, |_| false)).abort_handle()
    };
    let all = || {
        // Its thread is started here, and so is in the host's network too.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let tunnels = runtime.block_on(stream::iter(0..count).map(connect).buffer_unordered(JOINS_AT_ONCE).collect());
        (runtime, tunnels)
    };
    from.host.in_network(all).unwrap()
}
