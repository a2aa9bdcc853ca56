//! Starting and stopping.

use std::net::SocketAddr;

use coracle_dns::Error;
use hickory_proto::op::ResponseCode::ServFail;
use hickory_proto::rr::RecordType::A;
use tokio::net::UdpSocket;

use crate::client::{POD, Tcp, Udp, data, eventually, query};
use crate::upstream::Upstream;
use crate::{Config, Resolver, WEB, WEB_ADDRESS, config, shop, start};

fn listening_on(addresses: &[&str]) -> Config {
    Config { listen: addresses.iter().map(|address| address.parse().unwrap()).collect(), ..config(&[]) }
}

#[tokio::test]
async fn one_that_leaves_finishes_its_queries_while_its_successor_takes_new_ones_on_the_same_sockets() {
    let api = shop();
    let upstream = Upstream::silent().await;
    let (first, pod) = start(&api, &[&upstream]).await;
    let address = first.local_addrs()[0];
    let mut connection = Tcp::connect(POD, address).await;
    assert!(connection.ask(WEB, A).await.is_some());
    pod.send(&query("slow.test.", A)).await;
    eventually("a query is in flight", async || upstream.asked("slow.test.") > 0).await;

    let inherited = first.sockets.clone();
    let leaving = tokio::spawn(first.leave());
    assert!(connection.ask(WEB, A).await.is_some());
    let second = Resolver::start(Config { listen: vec![address], inherited, ..config(&[]) }, api.client()).unwrap();
    second.synced().await;
    assert_eq!(data(&Udp::connect(POD, address).await.ask(WEB, A).await), [WEB_ADDRESS]);
    assert!(Tcp::connect(POD, address).await.ask(WEB, A).await.is_some());
    assert_eq!(pod.receive().await.response_code, ServFail);
    // One more is answered, if the first came before the order to leave.
    connection.ask(WEB, A).await;
    assert!(connection.ask(WEB, A).await.is_none(), "an open connection must move on to the successor");
    drop(connection);
    leaving.await.unwrap();
}

#[tokio::test]
async fn dropping_a_resolver_ends_its_tasks() {
    let api = shop();
    let (resolver, _) = start(&api, &[]).await;
    let address = resolver.local_addrs()[0];
    eventually("both kinds are watched", async || api.state().open_watches() == 2).await;
    drop(resolver);
    eventually("the watches end", async || api.state().open_watches() == 0).await;
    eventually("the port is free", async || UdpSocket::bind(address).await.is_ok()).await;
}

#[tokio::test]
async fn every_address_is_served_and_may_appear_later() {
    // Nothing is sent to the first, which is on no interface.
    let config = listening_on(&["203.0.113.77:0", "127.0.0.1:0", "127.0.1.2:0"]);
    let resolver = Resolver::start(config, shop().client()).unwrap();
    resolver.synced().await;
    assert_eq!(resolver.local_addrs().len(), 3);
    for &address in &resolver.local_addrs()[1..] {
        assert_eq!(data(&Udp::connect(POD, address).await.ask(WEB, A).await), [WEB_ADDRESS]);
    }
}

#[tokio::test]
async fn what_cannot_be_served_is_refused_by_name() {
    let refusal = |config| *Resolver::start(config, shop().client()).err().unwrap().downcast::<Error>().unwrap();
    let (running, _) = start(&shop(), &[]).await;
    let taken: SocketAddr = running.local_addrs()[0];
    let error = refusal(Config { listen: vec![taken], ..config(&[]) });
    assert!(matches!(error, Error::Listen { address, .. } if address == taken), "{error}");

    let error = refusal(listening_on(&["0.0.0.0:0"]));
    assert!(matches!(error, Error::WildcardAddress(_)), "{error}");

    let error = refusal(Config { cluster_domain: "cluster..local".to_owned(), ..config(&[]) });
    assert!(error.to_string().contains("\"cluster..local\" is not a DNS name"), "{error}");
}
