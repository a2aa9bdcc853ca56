//! The zone follows the API, and outlasts it.

use crate::Resolver;
use futures::FutureExt;
use hickory_proto::op::ResponseCode::{NXDomain, ServFail};
use hickory_proto::rr::RecordType::A;
use serde_json::Value;

use crate::api::Api;
use crate::client::{POD, Udp, data, eventually};
use crate::objects::{cluster_ip, endpoint, headless, slice};
use crate::upstream::Upstream;
use crate::{WEB, WEB_ADDRESS, config, shop, start};

fn many_services(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|n| cluster_ip(&format!("many/s{n}"), &[&format!("10.43.{}.{}", 1 + n / 256, n % 256)]))
}

#[tokio::test]
async fn cluster_names_fail_until_the_api_is_up_while_others_resolve() {
    let api = shop();
    let upstream = Upstream::answering(1).await;
    api.state().go_down();
    let resolver = Resolver::start(config(&[&upstream]), api.client()).unwrap();
    let pod = Udp::connect(POD, resolver.local_addrs()[0]).await;
    eventually("the resolver has retried", async || api.state().refused >= 4).await;
    assert_eq!(pod.ask(WEB, A).await.response_code, ServFail);
    assert_eq!(data(&pod.ask("example.test.", A).await), ["198.51.100.1"]);
    assert_eq!(resolver.synced().now_or_never(), None);

    api.state().requests_left = None;
    eventually("it is synced", async || resolver.synced().now_or_never().is_some()).await;
    assert_eq!(data(&pod.ask(WEB, A).await), [WEB_ADDRESS]);
    assert_eq!(upstream.asked(WEB), 0);
}

#[tokio::test]
async fn changes_show_as_they_happen() {
    let api = shop();
    let (_resolver, pod) = start(&api, &[]).await;
    let db = async || data(&pod.ask("db.shop.svc.cluster.local.", A).await);
    let one_pod = slice("shop/db-1", "db", vec![endpoint("10.42.0.5", None, true)]);
    api.state().apply(one_pod.clone());
    api.state().apply(headless("shop/db"));
    eventually("the Service appears", async || db().await == ["10.42.0.5"]).await;
    api.state().delete(one_pod);
    eventually("the endpoint goes", async || db().await.is_empty()).await;
    api.state().delete(cluster_ip("shop/web", &[WEB_ADDRESS]));
    eventually("the Service goes", async || pod.ask(WEB, A).await.response_code == NXDomain).await;
}

#[tokio::test]
async fn a_thousand_services_are_all_there_once_synced() {
    let (_resolver, pod) = start(&Api::with(many_services(1000)), &[]).await;
    for service in many_services(1000) {
        let name = format!("{}.many.svc.cluster.local.", service["metadata"]["name"].as_str().unwrap());
        assert_eq!(data(&pod.ask(&name, A).await), [service["spec"]["clusterIP"].as_str().unwrap()]);
    }
}

#[tokio::test]
async fn the_last_state_is_served_until_a_new_list_is_complete() {
    let api = shop();
    let (_resolver, pod) = start(&api, &[]).await;
    let newcomer = async || pod.ask("s0.many.svc.cluster.local.", A).await;
    api.state().go_down();
    api.state().restore(many_services(500));
    eventually("the outage is noticed", async || api.state().refused >= 4).await;
    assert_eq!(data(&pod.ask(WEB, A).await), [WEB_ADDRESS]);

    // Enough for the first pages of the Services, but not for all.
    api.state().requests_left = Some(5);
    api.state().refused = 0;
    eventually("the list is cut short", async || api.state().refused > 0).await;
    assert_eq!(data(&pod.ask(WEB, A).await), [WEB_ADDRESS]);
    assert_eq!(newcomer().await.response_code, NXDomain);

    api.state().requests_left = None;
    eventually("the new list is served", async || data(&newcomer().await) == ["10.43.1.0"]).await;
    assert_eq!(pod.ask(WEB, A).await.response_code, NXDomain);
}

#[tokio::test]
async fn an_expired_watch_leads_to_a_new_list() {
    let api = shop();
    let (_resolver, pod) = start(&api, &[]).await;
    eventually("both kinds are watched", async || api.state().open_watches() == 2).await;
    api.state().restore([]);
    api.state().expire_watches();
    eventually("the vanished Service goes", async || pod.ask(WEB, A).await.response_code == NXDomain).await;
}
