//! From the tree of `registries.yaml` to what it says. Whatever would have no effect is refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use coracle_config::yaml::{self, Entry, Fault, Limits, Node, Value};
use coracle_config::{Complaint, registry_host, text};

use super::{ANY, Credentials, Mirror, Registries, Rewrite, Tls, endpoint};

const LIMITS: Limits = Limits { values: 50_000, bytes: 2 << 20 };

/// Relative paths start at `dir`. The files that they name are not opened.
pub(crate) fn registries(text: &str, dir: &Path) -> Result<Registries, Fault> {
    let root = yaml::parse(text, LIMITS)?;
    let mut registries = Registries::default();
    let [mirrors, configs, auths] = fields(Some(&root), ["mirrors", "configs", "auths"])?;
    for (host, node) in by_host(mirrors)? {
        registries.mirrors.insert(host, mirror(node)?);
    }
    // The old form comes first, so that the new one wins.
    let mut logins: Vec<_> = by_host(auths)?.into_iter().collect();
    for (host, node) in by_host(configs)? {
        let [auth, own_tls] = fields(Some(node), ["auth", "tls"])?;
        logins.extend(auth.map(|auth| (host.clone(), auth)));
        if let Some(node) = own_tls {
            registries.tls.insert(host, tls(node, dir)?);
        }
    }
    let is_plain_mirror = |authority: &str| {
        let mut urls = registries.mirrors.values().flat_map(|mirror| &mirror.endpoints);
        urls.any(|url| url.scheme() == "http" && url.authority() == authority)
    };
    for (host, node) in logins {
        match credentials(node)? {
            Some(_) if host == ANY => {
                return Err(Fault(
                    node.line,
                    Complaint::new("credentials under \"*\" would go to every registry", "name each host"),
                ));
            }
            // containerd would not tell the two apart, since neither URL has a port.
            Some(_) if host.strip_suffix(":443").is_some_and(is_plain_mirror) => {
                let complaint = Complaint::new(
                    "these credentials would also go to the same host's plain HTTP mirror",
                    "give that another port",
                );
                return Err(Fault(node.line, complaint));
            }
            credentials => registries.credentials.extend(credentials.map(|credentials| (host, credentials))),
        }
    }
    Ok(registries)
}

fn mirror(node: &Node) -> Result<Mirror, Fault> {
    let [endpoints, rewrites] = fields(Some(node), ["endpoint", "rewrite"])?;
    let mut mirror = Mirror::default();
    let endpoints = match endpoints {
        Some(Node { value: Value::List(items), .. }) => items.iter().collect(),
        single => Vec::from_iter(single),
    };
    for node in endpoints {
        let url = typed(node, "the endpoint", endpoint::parse)?;
        if !mirror.endpoints.contains(&url) {
            mirror.endpoints.push(url);
        }
    }
    for Entry { key, line, node } in entries(rewrites)? {
        let complain =
            |complaint: Complaint| Fault(*line, complaint.about(format!("the rewrite {}", text::quote(key))));
        if mirror.endpoints.is_empty() {
            return Err(complain(Complaint::new("applies only to mirrors, and there is none", "add an endpoint")));
        }
        mirror.rewrites.push(Rewrite::new(key, scalar(node)?.trim()).map_err(complain)?);
    }
    Ok(mirror)
}

fn tls(node: &Node, dir: &Path) -> Result<Tls, Fault> {
    let [ca, certificate, key, skip] =
        fields(Some(node), ["ca_file", "cert_file", "key_file", "insecure_skip_verify"])?;
    let path = |node: Option<&Node>| -> Result<Option<PathBuf>, Fault> {
        Ok(node.map(scalar).transpose()?.map(|text| dir.join(text.trim())))
    };
    let client = match (path(certificate)?, path(key)?) {
        (Some(certificate), Some(key)) => Some((certificate, key)),
        (None, None) => None,
        _ => return Err(Fault(node.line, Complaint::new("cert_file and key_file go together", "give both"))),
    };
    let skip_verify = skip.map(|node| typed(node, "insecure_skip_verify", text::boolean)).transpose()?;
    Ok(Tls { line: node.line, ca: path(ca)?, client, skip_verify: skip_verify.unwrap_or_default() })
}

/// In containerd's order of precedence.
fn credentials(node: &Node) -> Result<Option<Credentials>, Fault> {
    let given = fields(Some(node), ["username", "password", "identity_token", "auth"])?;
    let [user, secret, token, pair] = given.map(|node| node.map(scalar).transpose());
    let password =
        |user: &str, secret: &str| Credentials::Password { user: user.to_owned(), secret: secret.to_owned() };
    Ok(Some(match (user?, secret?, token?, pair?) {
        (Some(user), Some(secret), ..) => password(user, secret),
        (_, _, Some(token), _) => Credentials::IdentityToken(token.trim().to_owned()),
        (_, _, _, Some(pair)) => {
            let digits: String = pair.chars().filter(|c| !c.is_whitespace() && *c != '=').collect();
            let pair = STANDARD_NO_PAD.decode(digits).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
            let (user, secret) =
                pair.ok_or_else(|| Fault(node.line, Complaint::plain("auth is not USER:PASSWORD in base64")))?;
            password(user, secret)
        }
        (None, None, ..) => return Ok(None),
        _ => {
            let complaint = Complaint::new(
                "username and password go together",
                "give both, in quotes if one starts with # or is `null`",
            );
            return Err(Fault(node.line, complaint));
        }
    }))
}

fn by_host(node: Option<&Node>) -> Result<BTreeMap<String, &Node>, Fault> {
    let mut hosts = BTreeMap::new();
    for Entry { key, line, node } in entries(node)? {
        let complain = |complaint: Complaint| Fault(*line, complaint.about(shown(key, node)));
        if ["endpoint", "rewrite", "auth", "tls", "configs", "mirrors", "username", "password"].contains(&key.as_str())
        {
            return Err(complain(Complaint::new("stands where a registry's host belongs", "check its indentation")));
        }
        let host = if key.trim() == ANY { ANY.to_owned() } else { registry_host(key.trim()).map_err(complain)? };
        if hosts.insert(endpoint::usual_name(host), node).is_some_and(|earlier| !say_the_same(earlier, node)) {
            return Err(complain(Complaint::new("names a registry that has another entry above", "merge the two")));
        }
    }
    Ok(hosts)
}

/// Files often repeat an entry under each of Docker Hub's names.
fn say_the_same(one: &Node, other: &Node) -> bool {
    match (&one.value, &other.value) {
        (Value::Null, Value::Null) => true,
        (Value::Text(one), Value::Text(other)) => one == other,
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| say_the_same(one, other))
        }
        (Value::Map(one), Value::Map(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .zip(other)
                    .all(|(one, other)| one.key == other.key && say_the_same(&one.node, &other.node))
        }
        _ => false,
    }
}

/// The values of these keys, where they are not empty. Any other key is a fault.
fn fields<'a, const N: usize>(node: Option<&'a Node>, names: [&str; N]) -> Result<[Option<&'a Node>; N], Fault> {
    let mut values = [None; N];
    for Entry { key, line, node } in entries(node)? {
        let Some(index) = names.iter().position(|name| name == key) else {
            let complaint = match text::closest(key, names) {
                Some(meant) => Complaint::plain(format!("is unknown; did you mean {meant}?")),
                None => Complaint::new(
                    "is unknown",
                    format!("check its indentation; the keys here are {}", names.join(", ")),
                ),
            };
            return Err(Fault(*line, complaint.about(shown(key, node))));
        };
        values[index] = Some(node).filter(|node| !matches!(scalar(node), Ok("")) && !matches!(node.value, Value::Null));
    }
    Ok(values)
}

/// A key without a value may be a piece of a password, as in `{password: a,b}`.
fn shown(key: &str, node: &Node) -> String {
    if matches!(node.value, Value::Null) {
        "a key on this line".to_owned()
    } else {
        format!("the key {}", text::quote(key))
    }
}

fn entries(node: Option<&Node>) -> Result<&[Entry], Fault> {
    match node {
        None | Some(Node { value: Value::Null, .. }) => Ok(&[]),
        Some(Node { value: Value::Map(entries), .. }) => Ok(entries),
        Some(node) => Err(Fault(node.line, yaml::not_a_mapping())),
    }
}

fn scalar(node: &Node) -> Result<&str, Fault> {
    match &node.value {
        Value::Text(text) => Ok(text),
        _ => {
            Err(Fault(node.line, Complaint::new("expected one value", "put it in quotes if it has special characters")))
        }
    }
}

/// For a value that is no secret.
fn typed<T>(node: &Node, name: &str, parse: fn(&str) -> Result<T, Complaint>) -> Result<T, Fault> {
    let value = scalar(node)?.trim();
    parse(value).map_err(|complaint| Fault(node.line, complaint.about(format!("{name} {}", text::quote(value)))))
}
