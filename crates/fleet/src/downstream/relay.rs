//! Passes a user's request from the manager to the API, which then acts as that user.

use coracle_protocol::api::Failure;
use coracle_protocol::{hop, routes};
use http::header::{AUTHORIZATION, EXPECT, HOST};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use kube::Client;
use kube::client::Body;

use crate::wire::{GROUP_HEADER, USER_HEADER};
use crate::{Refusal, is_subject_name};

/// The API itself takes 3 MiB. Only its proxies to pods take more.
const MAX_BODY_BYTES: usize = 16 << 20;
/// A Coracle server answers these itself, and would see the agent's certificate in place of the user.
const NOT_THE_API: [&str; 3] = [routes::PREFIX, "/db/", crate::manager::PROXY_PREFIX];

pub(super) async fn pass_on(client: &Client, mut request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
    let (upgrades, own_side) = (hop::upgrades(request.headers()), hyper::upgrade::on(&mut request));
    let (mut head, body) = request.into_parts();
    hop::next_hop(&mut head.headers, &upgrades);
    for name in [AUTHORIZATION, EXPECT, HOST] {
        head.headers.remove(name);
    }
    let mut names = head.headers.get_all(USER_HEADER).iter().chain(head.headers.get_all(GROUP_HEADER));
    let is_plain_user = head.headers.contains_key(USER_HEADER)
        && names.all(|name| str::from_utf8(name.as_bytes()).is_ok_and(is_subject_name));
    if !is_plain_user || NOT_THE_API.iter().any(|prefix| head.uri.path().starts_with(prefix)) {
        return Err(Refusal(StatusCode::FORBIDDEN, "the agent passes on only users' requests to the API".into()));
    }
    let sent = client.send(Request::from_parts(head, super::read(body, MAX_BODY_BYTES).await?.into())).await;
    let unanswered = |error| {
        Refusal(StatusCode::BAD_GATEWAY, format!("the cluster's API does not answer: {}", Failure::from(error)))
    };
    Ok(hop::pass_back(sent.map_err(unanswered)?, own_side, std::future::pending()))
}
