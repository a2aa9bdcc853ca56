//! The HTTP proxies through which images are pulled.

use std::ffi::OsString;

use coracle_errors::Diagnosis;
use reqwest::{ClientBuilder, NoProxy, Proxy, Url};

/// Go programs never send these to a proxy.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// It has no source, since that would show the URL.
#[derive(Debug, thiserror::Error, Diagnosis)]
#[error("HTTP_PROXY or HTTPS_PROXY is not a URL")]
#[remedy("write it as http://HOST:PORT")]
pub(crate) struct BadProxy;

/// It has no `Debug`, since a proxy's URL may hold a password.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct HttpProxies {
    http: Option<String>,
    https: Option<String>,
    exceptions: String,
}

impl HttpProxies {
    /// As in K3s, `CONTAINERD_X` outranks `X`. `exceptions` is what all our children get, the cluster's ranges included.
    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>, exceptions: &str) -> Self {
        let either_case = |prefix: &str, name: &str| {
            let spellings = [name.to_owned(), name.to_lowercase()];
            spellings.iter().filter_map(|name| variable(&format!("{prefix}{name}"))).find(|value| !value.is_empty())
        };
        let proxy = |name| either_case("CONTAINERD_", name).or_else(|| either_case("", name));
        let own_exceptions = either_case("CONTAINERD_", "NO_PROXY").map(|list| list + ",").unwrap_or_default();
        Self { http: proxy("HTTP_PROXY"), https: proxy("HTTPS_PROXY"), exceptions: own_exceptions + exceptions }
    }

    /// For containerd.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let all = [("HTTP_PROXY", self.http.as_ref()), ("HTTPS_PROXY", self.https.as_ref())];
        all.into_iter()
            .chain([("NO_PROXY", Some(&self.exceptions))])
            .filter_map(|(name, value)| Some((name, value?.into())))
    }

    /// Makes a client of `mirror` choose as containerd would.
    pub(crate) fn apply(&self, client: ClientBuilder, mirror: &Url) -> Result<ClientBuilder, BadProxy> {
        // Go also takes `*.domain` and `host:port`.
        let port = format!(":{}", mirror.port_or_known_default().unwrap_or_default());
        let entries = self.exceptions.split(',').map(str::trim).map(|entry| entry.strip_prefix("*.").unwrap_or(entry));
        let entries = entries.map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']));
        let exceptions = NoProxy::from_string(&entries.chain([LOOPBACK]).collect::<Vec<_>>().join(","));
        let proxies = [self.http.as_ref().map(Proxy::http), self.https.as_ref().map(Proxy::https)];
        proxies.into_iter().flatten().try_fold(client.no_proxy(), |client, proxy| {
            let proxy = proxy.map_err(|_| BadProxy)?;
            Ok(client.proxy(proxy.no_proxy(exceptions.clone())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerds_own_variables_win_and_the_clusters_ranges_stay_exempt() {
        let environment = [
            ("http_proxy", "a"),
            ("HTTPS_PROXY", "b"),
            ("CONTAINERD_HTTPS_PROXY", "c"),
            ("CONTAINERD_no_proxy", ".test"),
        ];
        let variable =
            |name: &str| environment.iter().find(|(set, _)| *set == name).map(|(_, value)| (*value).to_owned());
        let variables: Vec<_> = HttpProxies::read(variable, "10.42.0.0/16").variables().collect();
        let expected = [("HTTP_PROXY", "a"), ("HTTPS_PROXY", "c"), ("NO_PROXY", ".test,10.42.0.0/16")];
        assert_eq!(variables, expected.map(|(name, value)| (name, value.into())));
    }
}
