//! The nodes' names, which give way to the upstreams.

use crate::Resolver;
use hickory_proto::op::ResponseCode::{NXDomain, NoError, ServFail};
use hickory_proto::rr::RecordType::{A, AAAA, PTR};

use crate::client::data;
use crate::upstream::{Upstream, addresses, reply};
use crate::{shop, start};

const NODE: &str = "10.200.0.2";

fn add_nodes(resolver: &Resolver, names: &[&str]) {
    let ips = [NODE.parse().unwrap(), "fd00:200::2".parse().unwrap()];
    resolver.set_nodes(names.iter().map(|name| (*name, &ips[..])));
}

/// It knows one name, which has no IPv6 address.
async fn corporate() -> Upstream {
    Upstream::start(|query| {
        match (query.queries[0].name.to_ascii().to_lowercase().as_str(), query.queries[0].query_type) {
            ("sso.corp.test.", A) => vec![addresses(query, [1], 300)],
            ("sso.corp.test.", _) => vec![reply(query, NoError)],
            _ => vec![reply(query, NXDomain)],
        }
    })
    .await
}

#[tokio::test]
async fn a_node_has_only_a_name_that_neither_the_upstream_nor_the_operator_has() {
    let upstream = corporate().await;
    let (resolver, pod) = start(&shop(), &[&upstream]).await;
    resolver.set_additions(&[("hosts", "10.0.0.7 nas")], &[]);
    add_nodes(&resolver, &["edge", "edge.corp.test", "sso.corp.test", "nas"]);

    for (name, address) in
        [("EDGE.", NODE), ("edge.corp.test.", NODE), ("sso.corp.test.", "198.51.100.1"), ("nas.", "10.0.0.7")]
    {
        let answer = pod.ask(name, A).await;
        assert_eq!((answer.response_code, data(&answer)), (NoError, vec![address.to_owned()]), "{name}");
    }
    assert_eq!(data(&pod.ask("edge.", AAAA).await), ["fd00:200::2"]);
    assert!(pod.ask("sso.corp.test.", AAAA).await.answers.is_empty());
    assert_eq!(data(&pod.ask("2.0.200.10.in-addr.arpa.", PTR).await), ["edge."]);

    add_nodes(&resolver, &[]);
    assert_eq!(pod.ask("edge.", A).await.response_code, NXDomain);
}

#[tokio::test]
async fn a_node_does_not_catch_a_name_on_its_way_through_the_search_domains() {
    let upstream = corporate().await;
    let (resolver, pod) = start(&shop(), &[&upstream]).await;
    resolver.set_search_domains(&["lan".into(), "corp.test".into()]);
    add_nodes(&resolver, &["sso.corp.test.lan", "sso.lan", "edge.lan"]);
    for name in ["sso.corp.test.lan.", "sso.lan."] {
        assert_eq!(pod.ask(name, A).await.response_code, NXDomain, "{name}");
    }
    assert_eq!(data(&pod.ask("edge.lan.", A).await), [NODE]);
}

#[tokio::test]
async fn a_name_with_a_dot_gains_nothing_by_an_outage_and_needs_no_upstream_where_there_is_none() {
    let broken = Upstream::start(|query| vec![reply(query, ServFail)]).await;
    let (resolver, pod) = start(&shop(), &[&broken]).await;
    add_nodes(&resolver, &["edge", "sso.corp.test"]);
    assert_eq!(data(&pod.ask("edge.", A).await), [NODE]);
    assert_eq!(pod.ask("sso.corp.test.", A).await.response_code, ServFail);

    resolver.set_upstreams(Vec::new());
    assert_eq!(data(&pod.ask("sso.corp.test.", A).await), [NODE]);
}
