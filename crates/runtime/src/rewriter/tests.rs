//! The proxy between a stand-in for containerd and mirrors on loopback.

use std::sync::Mutex;

use coracle_host::resident::Duty;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::registries::tests::plan;

/// `edge:a"\` and a line break.
const BASIC: &str = "Basic ZWRnZTphIlwK";
const LOGIN: &str = r#"auth: {username: edge, password: "a\"\\\n"}"#;

/// A server, and the requests that it has had as `METHOD URL [AUTHORIZATION] BODY`.
struct Server {
    address: SocketAddr,
    heard: Arc<Mutex<Vec<String>>>,
}

type Answer = (u16, Vec<(&'static str, String)>, &'static str);

async fn server(
    tls: Option<TlsAcceptor>,
    answer: impl Fn(&str, &HeaderMap) -> Answer + Send + Sync + 'static,
) -> Server {
    trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
    impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let server = Server { address: listener.local_addr().unwrap(), heard: Arc::default() };
    let heard = server.heard.clone();
    let answer = Arc::new(answer);
    let service = service_fn(move |request: Request<Incoming>| {
        let heard = heard.clone();
        let answer = answer.clone();
        let (head, body) = request.into_parts();
        async move {
            let login = head.headers.get(AUTHORIZATION).map_or("", |login| login.to_str().unwrap());
            let body = body.collect().await.unwrap().to_bytes();
            let line = format!("{} {} [{login}] {}", head.method, head.uri, String::from_utf8_lossy(&body));
            let (status, headers, body) = answer(&line, &head.headers);
            heard.lock().unwrap().push(line.trim().to_owned());
            let response = Response::builder().status(status);
            headers
                .into_iter()
                .fold(response, |response, (name, value)| response.header(name, value))
                .body(body.to_owned())
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream: Box<dyn Stream> = match &tls {
                Some(tls) => match tls.accept(stream).await {
                    Ok(stream) => Box::new(stream),
                    Err(_) => continue,
                },
                None => Box::new(stream),
            };
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    server
}

impl Server {
    fn heard(&self) -> Vec<String> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }
}

/// The proxy for `origin.test`, which has credentials of its own and one mirror that keeps it under `cache/`.
struct Caller {
    client: reqwest::Client,
    url: String,
    authorization: String,
    _dir: tempfile::TempDir,
}

async fn caller(mirror: &str, config: &str, proxies: HttpProxies) -> Caller {
    let host = mirror.split_once("://").unwrap().1;
    let text = format!(
        "mirrors: {{origin.test: {{endpoint: '{mirror}', rewrite: {{'^bad': '..', '^(.*)$': cache/$1}}}}}}\n\
         configs: {{origin.test: {{auth: {{username: other, password: other}}}}, '{host}': {{{config}}}}}"
    );
    let plan = plan(&text, false);
    let dir = tempfile::tempdir().unwrap();
    let (entrance, keys, sockets) = Entrance::open(&dir.path().join("ca.crt"), proxies).unwrap();
    let door = Door::new(keys).unwrap();
    door.learn(Rules { text, dir: dir.path().to_owned(), disable_default_endpoint: false }).unwrap();
    for (label, socket) in &sockets {
        tokio::spawn(door.serve(label, socket.try_clone().unwrap(), Default::default()).unwrap());
    }
    let config = coracle_pki::tls::client().with_root_certificates(roots(&entrance.ca_file)).with_no_client_auth();
    Caller {
        client: reqwest::Client::builder().tls_backend_preconfigured(config).no_proxy().build().unwrap(),
        url: entrance.url_of(&plan.routes["origin.test"].mirrors[0]),
        authorization: entrance.authorization.clone(),
        _dir: dir,
    }
}

async fn caller_of(mirror: &Server, config: &str) -> Caller {
    caller(&format!("http://{}", mirror.address), config, HttpProxies::default()).await
}

impl Caller {
    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.url)).header(AUTHORIZATION, &self.authorization)
    }

    /// The body, or the status line of a refusal.
    async fn get(&self, path: &str) -> String {
        let answer = self.request(Method::GET, path).send().await.unwrap();
        match answer.extensions().get::<ReasonPhrase>() {
            Some(cause) => format!("{} {}", answer.status().as_u16(), String::from_utf8_lossy(cause.as_bytes())),
            None => answer.text().await.unwrap(),
        }
    }
}

fn roots(file: &std::path::Path) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(file).unwrap()).unwrap();
    roots
}

fn challenge(text: String) -> Answer {
    (401, vec![("www-authenticate", text)], "")
}

#[tokio::test]
async fn only_the_repository_is_rewritten_and_lengths_and_ranges_pass() {
    let mirror = server(None, |_, headers| match headers.get("range") {
        Some(range) => (206, vec![("content-range", range.to_str().unwrap().to_owned())], "yer"),
        None => (200, vec![("docker-content-digest", "sha256:1".to_owned())], "manifest"),
    });
    let mirror = mirror.await;
    let caller = caller_of(&mirror, "").await;
    let head = caller.request(Method::HEAD, "a/blobs/manifests/bad?ns=origin.test").send().await.unwrap();
    assert_eq!([&head.headers()["content-length"], &head.headers()["docker-content-digest"]], ["8", "sha256:1"]);
    let part = caller.request(Method::GET, "a/blobs/sha256:1").header("range", "bytes=2-").send().await.unwrap();
    assert!(part.status() == 206 && part.headers()["content-range"] == "bytes=2-");
    assert_eq!(part.text().await.unwrap(), "yer");
    assert!(caller.get("bad/manifests/1").await.ends_with("a rewrite gives the invalid name .."));
    let expected = ["HEAD /v2/cache/a/blobs/manifests/bad?ns=origin.test []", "GET /v2/cache/a/blobs/sha256:1 []"];
    assert_eq!(mirror.heard(), expected);
}

#[tokio::test]
async fn a_caller_needs_the_key_and_can_only_pull() {
    let mirror = server(None, |_, _| (200, Vec::new(), "")).await;
    let mut caller = caller_of(&mirror, LOGIN).await;
    for (method, path) in [(Method::DELETE, "a/manifests/1"), (Method::GET, "_catalog"), (Method::GET, "a/tags/list")] {
        assert_eq!(caller.request(method, path).send().await.unwrap().status(), 404);
    }
    assert_eq!(caller.client.get(format!("{}/a/manifests/1", caller.url)).send().await.unwrap().status(), 403);
    caller.authorization.pop();
    assert_eq!(caller.get("a/manifests/1").await, "403 only containerd may ask here");
    assert!(mirror.heard().is_empty());
}

#[tokio::test]
async fn the_mirrors_password_goes_to_the_mirror_alone() {
    let storage = server(None, |line, _| match line {
        _ if line.contains("/first") => (302, vec![("location", "/second".to_owned())], ""),
        _ if line.contains("/second") => (200, Vec::new(), "layer"),
        _ => challenge("Basic realm=storage".to_owned()),
    });
    let storage = storage.await;
    let elsewhere = storage.address;
    let mirror = server(None, move |line, _| match line.split(['/', ' ']).nth(4) {
        _ if !line.contains(BASIC) => challenge("Basic realm=mirror".to_owned()),
        Some("loop") => (307, vec![("location", "1".to_owned())], ""),
        name => (307, vec![("location", format!("http://{elsewhere}/{}", name.unwrap()))], ""),
    });
    let mirror = mirror.await;
    let caller = caller_of(&mirror, LOGIN).await;
    assert_eq!(caller.get("first/blobs/1").await, "layer");
    assert!(caller.get("locked/blobs/1").await.starts_with("403 mirror 127.0.0.1:"));
    assert_eq!(storage.heard(), ["GET /first []", "GET /second []", "GET /locked []"]);
    assert!(caller.get("loop/blobs/1").await.ends_with("redirects more than 10 times"));

    mirror.heard();
    assert!(caller_of(&mirror, "").await.get("first/blobs/1").await.ends_with("401 Unauthorized for cache/first"));
    assert_eq!(mirror.heard(), ["GET /v2/cache/first/blobs/1 []"]);
}

#[tokio::test]
async fn a_token_is_fetched_for_the_new_name_and_kept_until_it_is_refused() {
    let tokens = server(None, |_, _| (200, Vec::new(), r#"{"token": "t"}"#)).await;
    let realm = format!(r#"Bearer realm="http://{}/token",service="m""#, tokens.address);
    let mirror = server(None, move |line, _| {
        if line.contains("[Bearer t]") && !line.contains("expired") {
            (200, Vec::new(), "ok")
        } else {
            challenge(realm.clone())
        }
    });
    let mirror = mirror.await;
    let query = "service=m&scope=repository%3Acache%2Fa%3Apull";
    for (config, asked) in [
        ("", format!("GET /token?{query} []")),
        (LOGIN, format!("GET /token?{query} [{BASIC}]")),
        (
            "auth: {identity_token: a&b}",
            format!("POST /token [] {query}&grant_type=refresh_token&client_id=coracle&refresh_token=a%26b"),
        ),
    ] {
        let caller = caller_of(&mirror, config).await;
        assert_eq!([caller.get("a/manifests/1").await, caller.get("a/blobs/1").await], ["ok", "ok"]);
        assert_eq!(tokens.heard(), [asked.as_str()]);
        assert!(caller.get("a/blobs/expired").await.starts_with("403"));
        assert_eq!(tokens.heard(), [asked]);
    }
}

#[tokio::test]
async fn a_mirror_is_verified_and_shown_the_client_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let make = |name: &str, is_ca| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let key = KeyPair::generate().unwrap();
        params.is_ca = is_ca;
        let certificate = params.self_signed(&key).unwrap();
        std::fs::write(dir.path().join(name), certificate.pem() + &key.serialize_pem()).unwrap();
        (vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())
    };
    // As `openssl req -x509` makes it.
    let (chain, key) = make("mirror.pem", IsCa::Ca(BasicConstraints::Unconstrained));
    let _ = ["client.pem", "other.pem"].map(|name| make(name, IsCa::NoCa));
    let clients = roots(&dir.path().join("client.pem")).into();
    let clients = WebPkiClientVerifier::builder_with_provider(clients, coracle_pki::tls::provider()).build().unwrap();
    let config = coracle_pki::tls::server().with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
    let mirror = server(Some(Arc::new(config).into()), |line, _| match line.contains("token") {
        true => challenge("Bearer realm=\"http://127.0.0.1:1\"".to_owned()),
        false => (200, Vec::new(), "ok"),
    });
    let port = mirror.await.address.port();
    let caller_with = async |host: &str, tls: &str| {
        let tls = tls.replace("CLIENT", "cert_file: @/client.pem, key_file: @/client.pem");
        let config = format!("{LOGIN}, tls: {{{}}}", tls.replace('@', dir.path().to_str().unwrap()));
        caller(&format!("https://{host}:{port}"), &config, HttpProxies::default()).await
    };
    for (host, tls, outcome) in [
        ("127.0.0.1", "CLIENT, ca_file: @/mirror.pem", "ok"),
        ("localhost", "CLIENT, insecure_skip_verify: true", "ok"),
        ("localhost", "CLIENT, ca_file: @/mirror.pem", "not valid for name"),
        ("127.0.0.1", "CLIENT", "invalid peer certificate"),
        ("127.0.0.1", "ca_file: @/mirror.pem", "502 mirror"),
        ("127.0.0.1", "cert_file: @/client.pem, key_file: @/other.pem", "key_file is not the key of cert_file"),
    ] {
        let answer = caller_with(host, tls).await.get("a/manifests/1").await;
        assert!(answer == outcome || (outcome != "ok" && answer.contains(outcome)), "{tls}: {answer}");
    }

    let caller = caller_with("127.0.0.1", "CLIENT, ca_file: @/other.pem").await;
    assert!(caller.get("a/manifests/1").await.contains("invalid peer certificate"));
    std::fs::copy(dir.path().join("mirror.pem"), dir.path().join("other.pem")).unwrap();
    assert_eq!(caller.get("a/manifests/1").await, "ok");
    assert!(caller.get("token/manifests/1").await.ends_with("would take the credentials without TLS"));
}

#[tokio::test]
async fn a_mirror_is_reached_through_the_http_proxy_unless_it_is_local() {
    let proxy = server(None, |_, _| (200, Vec::new(), "proxied")).await;
    let local = server(None, |_, _| (200, Vec::new(), "direct")).await;
    let variable = |name: &str| (name == "HTTP_PROXY").then(|| format!("http://{}", proxy.address));
    for (mirror, answer) in [("mirror.example.test".to_owned(), "proxied"), (local.address.to_string(), "direct")] {
        let caller = caller(&format!("http://{mirror}"), "", HttpProxies::read(variable, ".svc")).await;
        assert_eq!(caller.get("a/manifests/1").await, answer);
    }
    assert_eq!(proxy.heard(), ["GET http://mirror.example.test/v2/cache/a/manifests/1 []"]);
}
