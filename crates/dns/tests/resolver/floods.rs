//! Clients that keep asking for names whose servers are silent.

use std::net::Ipv4Addr;

use crate::Resolver;
use hickory_proto::op::ResponseCode::ServFail;
use hickory_proto::rr::RecordType::A;

use crate::client::{Udp, data, eventually, query};
use crate::upstream::{Upstream, addresses};
use crate::{WEB, shop, start};

const HEALTHY: [&str; 1] = ["198.51.100.1"];

/// Says nothing about the names below `dead.test`.
async fn partly_silent() -> Upstream {
    coracle_host::kernel::raise_open_files_limit();
    Upstream::start(|query| {
        let is_dead = query.queries[0].name.to_ascii().ends_with("dead.test.");
        Vec::from_iter((!is_dead).then(|| addresses(query, [1], 300)))
    })
    .await
}

async fn client(resolver: &Resolver, host: u8) -> Udp {
    Udp::connect(Ipv4Addr::new(127, 0, 0, host), resolver.local_addrs()[0]).await
}

/// Asks until the resolver has no place for more, and returns how many it has taken.
async fn flood(resolver: &Resolver, host: u8, name: impl Fn(usize) -> String) -> usize {
    let pod = client(resolver, host).await;
    for taken in 0..10_000 {
        pod.send(&query(&name(taken), A)).await;
        pod.send(&query(WEB, A)).await;
        if pod.receive().await.response_code == ServFail {
            return taken;
        }
    }
    panic!("nothing limits the queries that wait");
}

#[tokio::test]
async fn equal_questions_share_one_exchange_and_leave_even_their_own_client_room() {
    let upstream = partly_silent().await;
    let (resolver, _) = start(&shop(), &[&upstream]).await;
    assert!(flood(&resolver, 3, |_| "dead.test.".into()).await <= 410);
    for (host, name) in [(3, "own.test."), (4, "other.test.")] {
        assert_eq!(data(&client(&resolver, host).await.ask(name, A).await), HEALTHY);
    }
    assert!((1..=5).contains(&upstream.asked("dead.test.")), "one exchange, sent once a second");
}

#[tokio::test]
async fn clients_with_ever_new_names_leave_room_for_another_and_get_their_places_back() {
    let upstream = partly_silent().await;
    let (resolver, pod) = start(&shop(), &[&upstream]).await;
    for host in 3..=6 {
        assert!(flood(&resolver, host, |number| format!("n{number}.h{host}.dead.test.")).await <= 256);
    }
    assert_eq!(data(&pod.ask("other.test.", A).await), HEALTHY);
    let first = client(&resolver, 3).await;
    eventually("the places are free again", async || data(&first.ask("own.test.", A).await) == HEALTHY).await;
}

#[tokio::test]
async fn a_silent_stub_domain_holds_up_no_other_list_of_servers() {
    let [upstream, working] = [partly_silent().await, Upstream::answering(1).await];
    let silent = Upstream::silent().await;
    let (resolver, _) = start(&shop(), &[&upstream]).await;
    let stubs = format!("{{lost.test: ['{}'], corp.test: ['{}']}}", silent.address, working.address);
    resolver.set_additions(&[("stubDomains", &stubs)], &[]);
    flood(&resolver, 3, |number| format!("n{number}.lost.test.")).await;
    let pod = client(&resolver, 3).await;
    for name in ["nas.corp.test.", "other.test."] {
        assert_eq!(data(&pod.ask(name, A).await), HEALTHY);
    }
}
