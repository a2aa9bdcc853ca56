//! How soon packets follow one endpoint's change among many Services, with the built-in proxy and with kube-proxy.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant, SystemTime};

use coracle_lab::Host;
use serde_json::json;

use super::Target::AtMost;
use super::side::Side;
use super::{Samples, in_turns, print_row};
use crate::rig::Site;

const SERVICES: usize = 5000;
const CLIENTS: usize = 8;
const CHANGES: usize = 11;
/// More than kube-proxy leaves between two updates, so that its limit on their rate does not count.
const PAUSE: Duration = Duration::from_secs(2);
/// Of the node itself.
const ENDPOINTS: [&str; 2] = ["10.99.0.1", "10.99.0.2"];
const PORT: u16 = 8080;

pub fn run() {
    let [ours, stocks] = in_turns(|side| vec![measure(&Side::of(side))]);
    print_row("One endpoint's change among 5,000 Services, ms", &ours[0], &stocks[0], AtMost(0.5));
}

fn measure(side: &Side) -> f64 {
    let site = Site::new();
    let node = side.machine(&site, 1);
    side.start_with_web(&node);
    for client in 0..CLIENTS {
        let each = |number| service(&format!("load-{number}"), &[60, 61].map(|net| made_up(net, number)));
        node.write(&format!("/root/load-{client}"), String::from_iter((client..SERVICES).step_by(CLIENTS).map(each)));
    }
    node.sh("ls /root/load-* | xargs -P 0 -n 1 kubectl create --validate=false -o name -f > /dev/null");
    for address in ENDPOINTS {
        node.sh(&format!("ip address add {address} dev lo"));
    }
    node.apply(&service("changing", &[ENDPOINTS[0].to_owned()]));
    let address = node.sh("kubectl get service changing -o jsonpath={.spec.clusterIP}:80").parse().unwrap();
    let listener = node.host.in_network(|| TcpListener::bind(("0.0.0.0", PORT)).unwrap()).unwrap();
    let host = &node.host;
    let wait_for = |endpoint: &str| reach(host, &listener, address, endpoint.parse().unwrap());
    wait_for(ENDPOINTS[0]);

    let change = |endpoint: &str| {
        std::thread::sleep(PAUSE);
        std::thread::scope(|scope| {
            let reached = scope.spawn(|| wait_for(endpoint));
            let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/changing";
            let sent = side.patch(&node, path, &json!({"endpoints": [{"addresses": [endpoint]}]}).to_string());
            reached.join().unwrap().duration_since(sent).unwrap().as_secs_f64() * 1000.0
        })
    };
    let times = Samples(ENDPOINTS.into_iter().cycle().skip(1).take(CHANGES).map(change).collect());
    println!("{times}");
    times.median()
}

fn made_up(net: u8, number: usize) -> String {
    format!("10.{net}.{}.{}", number / 250, number % 250 + 1)
}

/// With its EndpointSlice.
fn service(name: &str, addresses: &[String]) -> String {
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "ports": [{"name": "", "port": PORT}],
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "endpoints": Vec::from_iter(addresses.iter().map(|address| json!({"addresses": [address]}))),
    });
    format!("{service}\n{slice}\n")
}

/// Returns when a connection to `service` first arrived at `endpoint`.
fn reach(host: &Host, listener: &TcpListener, service: SocketAddr, endpoint: IpAddr) -> SystemTime {
    let deadline = Instant::now() + Duration::from_secs(300);
    let connect = || TcpStream::connect_timeout(&service, Duration::from_millis(100));
    let poll = || {
        while !connect().is_ok_and(|_| listener.accept().unwrap().0.local_addr().unwrap().ip() == endpoint) {
            assert!(Instant::now() < deadline, "no connection has reached {endpoint}");
            std::thread::sleep(Duration::from_millis(2));
        }
        SystemTime::now()
    };
    host.in_network(poll).unwrap()
}
