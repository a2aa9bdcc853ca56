//! A proxy on loopback that asks a mirror for an image under another name, which upstream containerd cannot.
//!
//! - It is a resident, since containerd and the kubelet go on pulling after a crash of Coracle.
//! - It pulls with the mirror's credentials, so it serves only a caller that has the key from `hosts.toml`.
//! - It speaks TLS with a key that is in no file. containerd must not take images from whoever gets the port next.
//! - It never answers 401, so containerd never offers it the credentials of a registry or of a pod.

mod challenge;
mod client;
mod door;
mod error;
mod mirror;
mod refusal;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use coracle_host::fs;
use coracle_host::resident::{Post, ResidentError, Sockets};
use coracle_host::tasks::Tasks;
use tokio::sync::watch;

use self::door::Keys;
pub use self::door::{Door, Rules};
use crate::Error;
use crate::http_proxy::HttpProxies;
use crate::layout::Layout;
use crate::registries::{Plan, Source};

/// For how long containerd's files wait for the proxy to know what they name.
const PATIENCE: Duration = Duration::from_secs(10);

/// It starts the proxy the first time that a plan needs it.
pub(crate) struct Rewriter {
    tasks: Tasks,
    proxies: HttpProxies,
    ca_file: PathBuf,
    vacant: Option<Post<Door>>,
    rules: watch::Sender<Option<Rules>>,
    /// Changes each time that the proxy has taken in the rules.
    applied: watch::Sender<()>,
    entrance: Option<Entrance>,
}

/// What a caller must know.
pub(crate) struct Entrance {
    address: SocketAddr,
    pub(crate) ca_file: PathBuf,
    pub(crate) authorization: String,
}

impl Entrance {
    fn open(ca_file: &Path, proxies: HttpProxies) -> Result<(Self, Keys, Sockets), Error> {
        let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]);
        let made = made.map_err(|error| Error::Rewriter(io::Error::other(error)))?;
        fs::write_atomic(ca_file, made.cert.pem(), fs::PUBLIC_FILE)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(Error::Rewriter)?;
        let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(Error::Rewriter)?;
        let authorization = format!("Bearer {}", coracle_pki::random_hex::<32>());
        let entrance = Self { address, ca_file: ca_file.to_owned(), authorization: authorization.clone() };
        let keys = Keys {
            certificate: made.cert.der().to_vec(),
            key: made.signing_key.serialize_der(),
            authorization,
            proxies,
        };
        Ok((entrance, keys, [(address.to_string(), Arc::new(listener.into()))].into()))
    }

    pub(crate) fn url_of(&self, source: &Source) -> String {
        format!("https://{}/{}", self.address, door::name_of(source))
    }
}

impl Rewriter {
    pub(crate) fn new(tasks: Tasks, own_program: &Path, layout: &Layout, proxies: HttpProxies) -> Self {
        let vacant = Some(Post::new("serve the mirrors that have rewrites", own_program, &layout.run_dir));
        let (rules, applied, entrance) = Default::default();
        Self { tasks, proxies, ca_file: layout.etc("rewrite-proxy.crt"), vacant, rules, applied, entrance }
    }

    /// From now on serves the plan's mirrors that have rewrites, and no others. The plan is that of `rules`.
    pub(crate) async fn serve(&mut self, plan: &Plan, rules: Rules) -> Result<Option<&Entrance>, Error> {
        let mut applied = self.applied.subscribe();
        self.rules.send_replace(Some(rules));
        if let Some(post) = &self.vacant {
            if door::rewriting(plan).next().is_none() {
                return Ok(post.vacate().map(|()| None)?);
            }
            self.start()?;
        }
        let _ = tokio::time::timeout(PATIENCE, applied.changed()).await;
        Ok(self.entrance.as_ref())
    }

    fn start(&mut self) -> Result<(), Error> {
        let (entrance, keys, sockets) = Entrance::open(&self.ca_file, self.proxies.clone())?;
        let Some(mut post) = self.vacant.take() else { return Ok(()) };
        let mut rules = self.rules.subscribe();
        let applied = self.applied.clone();
        self.tasks.spawn_loop("the proxy's keeper", async move {
            loop {
                let failure = keep_one(&mut post, &keys, &sockets, (&mut rules, &applied)).await;
                post.recover(failure).await;
            }
        });
        self.entrance = Some(entrance);
        Ok(())
    }
}

async fn keep_one(
    post: &mut Post<Door>,
    keys: &Keys,
    sockets: &Sockets,
    (rules, applied): (&mut watch::Receiver<Option<Rules>>, &watch::Sender<()>),
) -> Result<Infallible, ResidentError> {
    let mut proxy = post.hire(keys).await?;
    rules.mark_changed();
    loop {
        let news = tokio::select! {
            Ok(()) = rules.changed() => rules.borrow().clone(),
            outcome = proxy.watch() => outcome.map(|()| None)?,
        };
        if let Some(news) = &news {
            proxy.tell(news).await?;
        }
        proxy.serve(sockets).await?;
        applied.send_if_modified(|()| news.is_some());
    }
}
