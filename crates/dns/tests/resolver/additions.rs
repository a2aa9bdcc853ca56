//! Host names and stub domains.

use hickory_proto::op::ResponseCode::{NoError, ServFail};
use hickory_proto::rr::RecordType::{A, AAAA, PTR};

use crate::client::{POD, Udp, data, eventually};
use crate::upstream::Upstream;
use crate::{Config, Resolver, WEB, WEB_ADDRESS, config, shop, start};

#[tokio::test]
async fn the_names_in_a_mistaken_edit_reach_no_upstream_and_all_others_resolve_as_before() {
    let public = Upstream::answering(1).await;
    let corp = Upstream::answering(2).await;
    let (resolver, pod) = start(&shop(), &[&public]).await;
    let good = format!("corp.test: ['{}']", corp.address);
    let stubs = "corp.test: 10.0.0.53\r\nlab.corp.test: []\r\n\"New.test\": [10.0.0.54 # not for dev";
    resolver.set_additions(&[("stubDomains", &good)], &[("stubDomains", stubs), ("hosts", "nas.test 10.0.0.7")]);

    for name in ["erp.new.test.", "NAS.test."] {
        assert_eq!((pod.ask(name, A).await.response_code, public.asked(name)), (ServFail, 0), "{name}");
    }
    for (name, address) in
        [("a.lab.corp.test.", "198.51.100.2"), ("www.nas.test.", "198.51.100.1"), ("a.dev.", "198.51.100.1")]
    {
        assert_eq!(data(&pod.ask(name, A).await), [address], "{name}");
    }
}

#[tokio::test]
async fn hosts_come_before_the_closest_stub_domain_and_neither_before_the_cluster() {
    let public = Upstream::answering(1).await;
    let corp = Upstream::answering(2).await;
    let lab = Upstream::answering(3).await;
    let (resolver, pod) = start(&shop(), &[&public]).await;
    let corp_address = corp.address;
    let lab_address = lab.address;
    let stubs =
        format!("{{corp.test: ['{corp_address}'], lab.corp.test: ['{lab_address}'], local: ['{lab_address}']}}");
    let hosts = format!("10.0.0.7 nas.corp.test {WEB}\n10.200.0.1 edge");
    resolver.set_additions(&[("stubDomains", &stubs), ("hosts", &hosts)], &[]);

    for (name, address) in [
        ("NAS.corp.test.", "10.0.0.7"),
        ("edge.", "10.200.0.1"),
        ("www.corp.test.", "198.51.100.2"),
        ("a.LAB.corp.test.", "198.51.100.3"),
        ("notcorp.test.", "198.51.100.1"),
        (WEB, WEB_ADDRESS),
    ] {
        assert_eq!(data(&pod.ask(name, A).await), [address], "{name}");
    }
    assert_eq!(data(&pod.ask("1.0.200.10.in-addr.arpa.", PTR).await), ["edge."]);
    let other_family = pod.ask("edge.", AAAA).await;
    assert!(other_family.response_code == NoError && other_family.answers.is_empty());
    assert_eq!(public.asked("www.corp.test.") + public.asked("edge."), 0);

    resolver.set_additions(&[], &[]);
    for name in ["edge.", "www.corp.test."] {
        assert_eq!(data(&pod.ask(name, A).await), ["198.51.100.1"], "{name}");
    }
}

#[tokio::test]
async fn no_name_leaves_the_node_before_the_additions_are_known() {
    let public = Upstream::answering(1).await;
    let api = shop();
    let resolver = Resolver::start(Config { knows_additions: false, ..config(&[&public]) }, api.client()).unwrap();
    let pod = Udp::connect(POD, resolver.local_addrs()[0]).await;
    eventually("the cluster's names resolve", async || data(&pod.ask(WEB, A).await) == [WEB_ADDRESS]).await;
    assert_eq!((pod.ask("nas.test.", A).await.response_code, public.queries()), (ServFail, Vec::new()));

    resolver.set_additions(&[("hosts", "10.0.0.7 nas.test")], &[]);
    assert_eq!(data(&pod.ask("nas.test.", A).await), ["10.0.0.7"]);
    assert_eq!(data(&pod.ask("www.test.", A).await), ["198.51.100.1"]);
}
