//! The ledger, on values. Stories compare real packets with kube-proxy's.

use std::collections::BTreeMap;

use coracle_kube::watch::Change;
use coracle_protocol::ports::{Port, Protocol};
use fastrand::Rng;
use serde_json::{Value, json};

use super::frame::Frame;
use super::ledger::Ledger;
use super::observe::{Service, Slice};
use super::plan::{Frontend, Site};

fn ledger() -> Ledger {
    let pod_ranges = vec!["10.42.0.0/16".parse().unwrap()];
    Ledger::new(Site { node_ips: vec![[10, 200, 0, 1].into()], zone: None, pod_ranges, knows_all_pods: true })
}

fn service(number: u16, more: &Value) -> Service {
    let mut spec = json!({"clusterIPs": [format!("10.43.{}.{}", number / 250, number % 250)], "ports": [{"port": 80}]});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let created = format!("2026-01-01T00:00:{:02}Z", 59 - number % 60);
    Service::of(&serde_json::from_value(json!({"metadata": {"creationTimestamp": created}, "spec": spec})).unwrap())
        .unwrap()
}

fn slice(service: u16, protocol: &str, hosts: &[u8]) -> Slice {
    let endpoint = |host: &u8| json!({"addresses": [format!("10.42.0.{host}")], "nodeName": if host.is_multiple_of(2) { "own" } else { "other" }});
    let slice = json!({
        "metadata": {"namespace": "shop", "labels": {"kubernetes.io/service-name": format!("s{service}")}},
        "addressType": "IPv4",
        "ports": [{"port": 8080, "protocol": protocol}],
        "endpoints": Vec::from_iter(hosts.iter().map(endpoint)),
    });
    Slice::of(&serde_json::from_value(slice).unwrap(), "own").unwrap()
}

fn table(ledger: &mut Ledger) -> String {
    ledger.settle();
    ledger.whole(&Frame::default()).replacement()
}

fn with(objects: impl IntoIterator<Item = (u16, Value)>) -> Ledger {
    let mut ledger = ledger();
    for (number, more) in objects {
        ledger.note_services(Change::One(format!("shop/s{number}"), Some(service(number, &more))));
        ledger.note_slices(Change::One(format!("shop/s{number}"), Some(slice(number, "TCP", &[1, 2]))));
    }
    ledger.settle();
    ledger
}

#[test]
fn the_rules_depend_on_the_objects_and_not_on_their_history() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut followed = ledger();
        let mut services = BTreeMap::new();
        let mut slices = BTreeMap::new();
        for _ in 0..100 {
            let number = rng.u16(..6);
            let protocol = rng.choice(["TCP", "UDP", "SCTP"]).unwrap();
            let is_there = rng.u8(..5) > 0;
            if rng.bool() {
                let more = json!({
                    "ports": [{"port": 80, "protocol": protocol, "nodePort": 30_000 + number}],
                    "externalIPs": [format!("10.202.0.{}", rng.u8(..2))],
                    "externalTrafficPolicy": rng.choice(["Local", "Cluster"]),
                    "sessionAffinity": rng.choice(["ClientIP", "None"]),
                    "loadBalancerSourceRanges": rng.choice([&[][..], &["10.200.0.0/24"]]),
                });
                let new = is_there.then(|| service(number, &more));
                services.insert(format!("shop/s{number}"), new.clone());
                followed.note_services(Change::One(format!("shop/s{number}"), new));
            } else {
                let new = is_there.then(|| slice(rng.u16(..6), protocol, &rng.choose_multiple(1..6, 3)));
                slices.insert(format!("shop/e{number}"), new.clone());
                followed.note_slices(Change::One(format!("shop/e{number}"), new));
            }
            if rng.bool() {
                followed.settle();
            }
        }
        let mut listed = with([(7, json!({}))]);
        listed.note_services(Change::All(services.into_iter().filter_map(|(key, it)| Some((key, it?))).collect()));
        listed.note_slices(Change::All(slices.into_iter().filter_map(|(key, it)| Some((key, it?))).collect()));
        assert_eq!(table(&mut followed), table(&mut listed), "seed {seed}");
    }
}

#[test]
fn a_change_among_many_services_writes_only_itself() {
    let mut ledger = with((0..2000).map(|number| (number, json!({}))));
    assert!(table(&mut ledger).matches("chain ").count() < 20, "Services share their chains");
    ledger.note_slices(Change::One("shop/s7".to_owned(), Some(slice(7, "TCP", &[1, 3]))));
    let [change, sweep] = ledger.settle().script.difference();
    let element = "element inet coracle-services address-endpoints-tcp-ip { 10.43.0.7 . 80 . 1";
    assert_eq!(change.replace(",\n", ""), format!("delete {element} }}\nadd {element} : 10.42.0.3 . 8080 }}\n"));
    assert_eq!(sweep, "");
    ledger.note_slices(Change::One("shop/s7".to_owned(), Some(slice(7, "TCP", &[3, 1]))));
    assert_eq!(ledger.settle().script.difference(), ["", ""]);
}

#[test]
fn nobody_takes_over_a_cluster_ip_an_older_services_address_or_loopback() {
    // The higher the number, the older the Service.
    let greedy = json!({"externalIPs": ["10.43.0.1", "10.202.0.1", "127.0.0.1"]});
    let mut ledger = with([(1, json!({})), (2, greedy.clone()), (3, greedy)]);
    let owner = |ledger: &Ledger, ip: &str| {
        let route = ledger.route(Frontend { ip: ip.parse().unwrap(), port: Port(80, Protocol::Tcp) });
        route.map(|route| route.backends.service.to_string()).unwrap_or_default()
    };
    assert_eq!(["10.43.0.1", "10.202.0.1", "127.0.0.1"].map(|ip| owner(&ledger, ip)), ["shop/s1", "shop/s3", ""]);
    ledger.note_services(Change::One("shop/s3".to_owned(), None));
    ledger.settle();
    assert_eq!(owner(&ledger, "10.202.0.1"), "shop/s2");
}

#[test]
fn source_ranges_close_a_family_that_they_do_not_name_unless_they_mean_everyone() {
    for (ranges, expected) in [
        (json!([" 10.1.0.0/16 ", "10.1.2.3/24"]), [Some("[10.1.0.0/16]"), Some("[]")]),
        (json!(["10.200.0.0/24"]), [Some("[10.200.0.0/24, 127.0.0.1/32]"), Some("[]")]),
        (json!(["0.0.0.0/0"]), [None, None]),
        (json!(["0.0.0.0/0", "fd00:1::/64"]), [None, Some("[fd00:1::/64]")]),
        (json!(["10.0.0.0/8; flush ruleset"]), [Some("[]"), Some("[]")]),
    ] {
        let ports = json!([{"port": 80, "nodePort": 30_080}]);
        let more =
            json!({"clusterIPs": ["10.43.0.1", "fd00:43::1"], "ports": ports, "loadBalancerSourceRanges": ranges});
        let ledger = with([(1, more)]);
        let sources = ["0.0.0.0", "::"].map(|ip| {
            let route = ledger.route(Frontend { ip: ip.parse().unwrap(), port: Port(30_080, Protocol::Tcp) }).unwrap();
            route.sources.as_ref().map(|sources| format!("{sources:?}"))
        });
        assert_eq!(sources.each_ref().map(Option::as_deref), expected, "{ranges}");
    }
}

#[test]
fn many_addresses_share_one_copy_of_the_endpoints_and_too_many_are_cut_off() {
    let addresses = |count: u16| Vec::from_iter((0..count).map(|it| format!("10.202.{}.{}", it / 250, it % 250)));
    let mut ledger = with([(1, json!({"externalIPs": addresses(200)}))]);
    assert_eq!(table(&mut ledger).matches("10.42.0.1 . 8080").count(), 1);

    let ports = Vec::from_iter((1..=1000).map(|port| json!({"name": format!("p{port}"), "port": port})));
    let greedy = service(1, &json!({"externalIPs": addresses(1000), "ports": ports}));
    let routes = super::plan::routes(&"shop/s1".into(), &greedy, &[], &Site::default());
    assert_eq!(routes.len(), 1000 * (1 + 100));
}

#[test]
fn a_whole_table_ends_the_udp_flows_of_services_that_went_meanwhile() {
    let udp = |number: u16| json!({"ports": [{"port": 17, "protocol": "UDP", "nodePort": 30_000 + number}]});
    let earlier = table(&mut with([(1, udp(1)), (17, udp(17)), (3, json!({}))]));
    let flows = with([(1, udp(1))]).all_flows(&earlier);
    let fates = Vec::from_iter(flows.iter().map(|(at, fate)| format!("{} {} {}", at.ip, at.port.0, fate.is_some())));
    let expected = "0.0.0.0 30001 true, 0.0.0.0 30017 false, 10.43.0.1 17 true, 10.43.0.17 17 false, :: 30001 false, :: 30017 false";
    assert_eq!(fates.join(", "), expected);
}
