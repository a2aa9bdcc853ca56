//! Requests to one mirror, with its logins and its redirects.

use std::collections::HashMap;
use std::sync::Mutex;

use coracle_errors::explain;
use coracle_host::mutex::lock;
use http::header::{self, AUTHORIZATION, HeaderName, LOCATION};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use reqwest::{Body, Client, Url};

use super::challenge::Challenge;
use super::client;
use super::error::MirrorError;
use super::refusal::Refusal;
use crate::http_proxy::HttpProxies;
use crate::reference;
use crate::registries::{Pems, Rewrite, Source};

const MAX_REDIRECTS: usize = 10;
const MAX_LOGINS: usize = 256;
const REQUEST_HEADERS: [HeaderName; 3] = [header::ACCEPT, header::RANGE, header::USER_AGENT];
const ANSWER_HEADERS: [HeaderName; 5] = [
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    HeaderName::from_static("docker-content-digest"),
];

pub(super) struct Mirror {
    source: Source,
    proxies: HttpProxies,
    /// With what it was built from.
    client: Mutex<Option<(Pems, Client)>>,
    /// What each origin has last accepted for each repository.
    logins: Mutex<HashMap<(String, String), HeaderValue>>,
}

impl Mirror {
    pub(super) fn new(source: Source, proxies: HttpProxies) -> Self {
        Self { source, proxies, client: Mutex::default(), logins: Mutex::default() }
    }

    /// `path` is `REPOSITORY/manifests/VERSION` or `REPOSITORY/blobs/DIGEST`. The answer's body is streamed.
    pub(super) async fn fetch(&self, path: &str, request: &Request<()>) -> Result<Response<Body>, Refusal> {
        let [version, kind @ ("manifests" | "blobs"), repository] = path.rsplitn(3, '/').collect::<Vec<_>>()[..] else {
            return Err(Refusal::not_found());
        };
        if version.starts_with('.') || !version.chars().all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c)) {
            return Err(Refusal::not_found());
        }
        let mut url = self.source.url.clone();
        let repository = Rewrite::apply(&self.source.rewrites, repository);
        let refusal =
            |status, cause: String| Refusal(status, format!("mirror {}: {cause}", self.source.url.authority()));
        if !reference::is_path(&repository) {
            return Err(refusal(StatusCode::BAD_GATEWAY, format!("a rewrite gives the invalid name {repository}")));
        }
        url.set_path(&format!("{}/{repository}/{kind}/{version}", self.source.url.path()));
        url.set_query(request.uri().query());

        let answer = self.follow(url, &repository, request).await;
        let answer = answer.map_err(|error| refusal(StatusCode::BAD_GATEWAY, explain(&error)))?;
        let status = answer.status();
        if !status.is_success() {
            let passed_on = if status == StatusCode::UNAUTHORIZED { StatusCode::FORBIDDEN } else { status };
            return Err(refusal(passed_on, format!("{status} for {repository}")));
        }
        let headers = only(&ANSWER_HEADERS, answer.headers());
        let mut response = Response::new(Body::from(answer));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    async fn follow(
        &self,
        mut url: Url,
        repository: &str,
        request: &Request<()>,
    ) -> Result<reqwest::Response, MirrorError> {
        let client = self.client()?;
        for _ in 0..=MAX_REDIRECTS {
            let answer = self.ask(&client, &url, repository, request).await?;
            if !answer.status().is_redirection() {
                return Ok(answer);
            }
            let next = answer.headers().get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
            url = next.ok_or(MirrorError::NoLocation)?;
        }
        Err(MirrorError::Redirects(MAX_REDIRECTS))
    }

    /// Asks once more after a challenge. A host that the mirror redirects to gets none of the mirror's credentials.
    async fn ask(
        &self,
        client: &Client,
        url: &Url,
        repository: &str,
        request: &Request<()>,
    ) -> Result<reqwest::Response, MirrorError> {
        let send = |login: Option<HeaderValue>| {
            let mut headers = only(&REQUEST_HEADERS, request.headers());
            headers.extend(login.map(|login| (AUTHORIZATION, login)));
            client::send(client.request(request.method().clone(), url.clone()).headers(headers))
        };
        let key = (url.origin().ascii_serialization(), repository.to_owned());
        let known = lock(&self.logins).get(&key).cloned();
        let answer = send(known).await?;
        if answer.status() != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        let Some(challenge) = Challenge::among(answer.headers())? else { return Ok(answer) };
        let credentials = self.source.credentials.as_ref().filter(|_| url.origin() == self.source.url.origin());
        let Some(login) = challenge.meet(client, url, repository, credentials).await? else { return Ok(answer) };
        self.remember(key, login.clone());
        Ok(send(Some(login)).await?)
    }

    fn remember(&self, key: (String, String), login: HeaderValue) {
        let mut logins = lock(&self.logins);
        if logins.len() >= MAX_LOGINS {
            logins.clear();
        }
        logins.insert(key, login);
    }

    /// Like containerd, it reads the certificates each time, so that a renewed one needs no edit.
    fn client(&self) -> Result<Client, MirrorError> {
        let tls = self.source.tls.clone().unwrap_or_default();
        let pems = tls.read()?;
        let mut cached = lock(&self.client);
        if let Some((_, client)) = cached.as_ref().filter(|(built_from, _)| *built_from == pems) {
            return Ok(client.clone());
        }
        let client = client::build(&pems, tls.skip_verify, &self.proxies, &self.source.url)?;
        *cached = Some((pems, client.clone()));
        Ok(client)
    }
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    headers.iter().filter(|(name, _)| names.contains(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}
