//! The cluster's identity: its CAs and keys, on disk and sealed in the datastore.
//!
//! The datastore's copy is the truth, so the datastore and the token are enough to rebuild a server. Files that are
//! missing or damaged are restored from it. A file that holds something else stops the start: it is never replaced
//! silently. A first start writes the token, the sealed record, the files and last the marker, in that order, so it
//! can be cut short at any point and simply run again.
//!
//! etcd cannot start without certificates, so a copy of the sealed record is kept on disk too.

mod marker;
mod plan;
mod seal;
#[cfg(test)]
mod tests;
mod vault;

use std::path::{Path, PathBuf};

use coracle_config::{Secret, Settings};
use coracle_host::fs::{self, FileError};
use coracle_pki::{Authority, Files, Keyring, Time};
use coracle_protocol::token::{Credential, Token, TokenError};
use serde::{Deserialize, Serialize};

use self::marker::Marker;
pub(crate) use self::marker::labels;
use self::plan::Action;
use self::seal::UnsealError;
pub(crate) use self::seal::{FORMAT as SEAL_FORMAT, scrypt_params};
use self::vault::Opened;
pub(crate) use self::vault::{Held, TokenKind, Vault};
use crate::datastore::Fault;
use crate::layout::Layout;
use crate::raw_keys::{ABSENT, RawKeys};
use crate::rotation::{CaRotation, Encryption};

/// Outside `/registry`, so the apiserver neither shows nor touches it.
const KEY: &str = "/coracle/identity";

/// Why the cluster's identity cannot be established.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    #[error("the token cannot be used: {0}")]
    BadToken(TokenError),
    #[error(
        "the token has the form of a bootstrap token, as `coracle token create` makes them; choose another, or give none"
    )]
    BootstrapToken,
    #[error("the agent token is the server token, which opens the cluster's keys; choose another, or give none")]
    SameTokens,
    #[error(
        "{} is missing or damaged, and the datastore is sealed under the token that it held. \
         Remedy: give the token with --token, or restore the file",
        .0.display()
    )]
    TokenLost(PathBuf),
    #[error(
        "the token from {0} is not the one that this cluster's datastore is sealed under. \
         Remedy: use the cluster's own token, which a server keeps in server/token"
    )]
    WrongToken(String),
    #[error(
        "{} is missing or empty, yet this folder has held a cluster. Remedy: restore a snapshot with --cluster-reset, \
         or remove {} to start an empty cluster with the same CAs",
        database.display(), marker.display()
    )]
    DatastoreLost { database: PathBuf, marker: PathBuf },
    #[error(
        "the datastore belongs to another cluster than {} names. Remedy: put back this cluster's datastore, \
         or remove that file and the tls folder beside it to take on the other cluster's identity",
        .0.display()
    )]
    OtherCluster(PathBuf),
    #[error(
        "{} is not the one that this cluster was made with. Remedy: move it away, \
         and the next start restores the cluster's own from the datastore",
        .0.display()
    )]
    Replaced(PathBuf),
    #[error("the snapshot has no cluster's keys, so Coracle has not taken it. Remedy: choose another")]
    NoKeys,
    #[error(
        "the token from {0} does not open the snapshot. \
         Remedy: give --token the server token that the cluster had when the snapshot was taken"
    )]
    NotTheSnapshotsToken(String),
    #[error(
        "the snapshot is of another cluster than this server's. Remedy: choose another snapshot; \
         or, to put that cluster in this one's place, remove {} and try again",
        .0.display()
    )]
    OtherClustersSnapshot(PathBuf),
    #[error("the cluster's keys in the datastore are damaged. Remedy: restore the datastore from a backup")]
    RecordDamaged,
    #[error("the cluster's keys are stored in format {0}, by a newer Coracle. Remedy: run that release")]
    NewerFormat(u32),
    #[error("another server has changed the cluster's keys meanwhile; try again")]
    Raced,
    #[error("the datastore did not read or store the cluster's keys")]
    Datastore(#[from] Fault),
    #[error(transparent)]
    Pki(#[from] coracle_pki::Error),
    #[error(transparent)]
    File(#[from] FileError),
}

/// What is sealed in the datastore.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) cluster_id: String,
    /// Grows with each change of the rest. Copies are ordered by it, never by a time.
    generation: u64,
    agent_password: String,
    /// By file name within the `tls` folder.
    pub(crate) tls: Files,
    /// Digests of the server tokens before the present one.
    #[serde(default)]
    retired_tokens: Vec<String>,
    /// The latest rotation of the CAs.
    #[serde(default)]
    pub(crate) ca_rotation: Option<CaRotation>,
    /// `None` in a cluster that has never encrypted its Secrets.
    #[serde(default)]
    pub(crate) encryption: Option<Encryption>,
}

impl Secrets {
    fn token_digest(&self, password: &str) -> String {
        coracle_pki::sha256_hex(format!("{}:{password}", self.cluster_id).as_bytes())
    }
}

/// The tokens in the settings.
#[derive(Clone, Copy, Default)]
pub(crate) struct GivenTokens<'a> {
    pub(crate) server: Option<&'a str>,
    pub(crate) agent: Option<&'a str>,
}

impl<'a> GivenTokens<'a> {
    pub(crate) fn of(settings: &'a Settings) -> Self {
        Self {
            server: settings.token.as_ref().map(Secret::expose),
            agent: settings.server.agent_token.as_ref().map(Secret::expose),
        }
    }
}

/// The password in a token that a server is to accept.
pub(crate) fn server_password(token: &str) -> Result<String, IdentityError> {
    match token.parse::<Token>().map_err(IdentityError::BadToken)?.credential {
        Credential::Password(password) => Ok(password),
        Credential::Bootstrap(_) => Err(IdentityError::BootstrapToken),
    }
}

/// Whether a first start has been completed in this folder, so that its datastore must not be made anew.
pub(crate) fn is_established(layout: &Layout) -> bool {
    layout.marker().exists()
}

pub(crate) fn datastore_lost(layout: &Layout) -> IdentityError {
    let database = if layout.peers().exists() { layout.member_dir() } else { layout.database() };
    IdentityError::DatastoreLost { database, marker: layout.marker() }
}

/// Makes disk and datastore agree on the cluster's identity, creating one if neither has any.
pub(crate) async fn establish(
    layout: &Layout,
    datastore: &RawKeys,
    token: Option<&str>,
    now: Time,
) -> Result<Vault, IdentityError> {
    let opened = loop {
        match datastore.get(KEY).await? {
            Some(sealed) => {
                break Opened { revision: sealed.revision, ..open_as_given(layout, sealed.value.into(), token)? };
            }
            None if is_established(layout) => return Err(datastore_lost(layout)),
            None => {
                let first = first_record(layout, token, now)?;
                // Servers that share an external etcd may start at the same moment. The loser takes the winner's.
                if let Some(revision) = datastore.swap(KEY, ABSENT, first.sealed.clone()).await? {
                    break Opened { revision, ..first };
                }
            }
        }
    };
    let keyring = put_on_disk(layout, &opened, now)?;
    Marker::of(&opened.secrets).write(&layout.marker())?;
    Ok(Vault::new(layout.clone(), datastore.clone(), opened, keyring))
}

/// Whether [`establish`] would accept the keys in this datastore. Nothing is written.
pub(crate) async fn check(layout: &Layout, datastore: &RawKeys, token: Option<&str>) -> Result<(), IdentityError> {
    let Some(sealed) = datastore.get(KEY).await? else { return Ok(()) };
    files_to_restore(layout, &open_as_given(layout, sealed.value.into(), token)?.secrets).map(drop)
}

/// Checks that a scratch datastore has this cluster's keys and that the token opens them, and replaces expired CAs in it.
///
/// Returns the sealed record, and the token.
pub(crate) async fn take_over(
    layout: &Layout,
    scratch: &RawKeys,
    token: Option<&str>,
    now: Time,
) -> Result<(Vec<u8>, String), IdentityError> {
    let stored = scratch.get(KEY).await?.ok_or(IdentityError::NoKeys)?;
    let Opened { mut secrets, password, mut sealed, .. } =
        open_as_given(layout, stored.value.into(), token).map_err(|error| match error {
            IdentityError::WrongToken(origin) => IdentityError::NotTheSnapshotsToken(origin),
            other => other,
        })?;
    if Marker::read(&layout.marker())?.is_some_and(|marker| marker.cluster_id != secrets.cluster_id) {
        return Err(IdentityError::OtherClustersSnapshot(layout.marker()));
    }
    let expired = coracle_pki::replace_expired(&mut secrets.tls, now)?;
    if !expired.is_empty() {
        tracing::warn!("these CAs have expired, so new ones take their place: {}", expired.join(", "));
        secrets.generation += 1;
        sealed = seal::seal(&secrets, &password);
        scratch.swap(KEY, stored.revision, sealed.clone()).await?.ok_or(IdentityError::Raced)?;
    }
    let hash = Keyring::from_files(&layout.tls(), secrets.tls, now)?.ca(Authority::Server).token_hash();
    Ok((sealed, Token::format_full(&hash, "server", &password) + "\n"))
}

/// The keys that this server has, for starting etcd. [`establish`] checks them afterwards.
pub(crate) fn keys_at_hand(layout: &Layout, token: Option<&str>, now: Time) -> Result<Option<Keyring>, IdentityError> {
    let files = Keyring::read(&layout.tls(), now);
    match (files, fs::read_optional(&layout.sealed_copy())?) {
        (Ok(keyring), _) if is_established(layout) => Ok(Some(keyring.write().map(|()| keyring)?)),
        (_, Some(sealed)) => take_keys(layout, sealed, token, now).map(Some),
        (Err(error), None) if is_established(layout) => Err(error.into()),
        _ => Ok(None),
    }
}

/// Takes the keys of a sealed record that has not come from the datastore.
pub(crate) fn take_keys(
    layout: &Layout,
    sealed: Vec<u8>,
    token: Option<&str>,
    now: Time,
) -> Result<Keyring, IdentityError> {
    put_on_disk(layout, &open_as_given(layout, sealed, token)?, now)
}

/// Makes the keys of a cluster whose etcd is yet to start.
pub(crate) fn make_keys(layout: &Layout, token: Option<&str>, now: Time) -> Result<Keyring, IdentityError> {
    put_on_disk(layout, &first_record(layout, token, now)?, now)
}

/// The record of a new cluster: the one that an earlier try has made, or else a new one.
fn first_record(layout: &Layout, token: Option<&str>, now: Time) -> Result<Opened, IdentityError> {
    if let Some(earlier) =
        fs::read_optional(&layout.sealed_copy())?.and_then(|sealed| open_as_given(layout, sealed, token).ok())
    {
        return Ok(earlier);
    }
    let password = given_password(layout, token)?.map_or_else(coracle_pki::random_hex::<16>, |(password, _)| password);
    let secrets = Secrets {
        cluster_id: coracle_pki::random_hex::<16>(),
        generation: 1,
        agent_password: coracle_pki::random_hex::<16>(),
        tls: Keyring::adopt_or_generate(&layout.tls(), now)?.files().clone(),
        ..Secrets::default()
    };
    let opened = Opened { sealed: seal::seal(&secrets, &password), secrets, password, revision: ABSENT };
    opened.write_server_token(layout)?;
    Ok(opened)
}

fn put_on_disk(layout: &Layout, opened: &Opened, now: Time) -> Result<Keyring, IdentityError> {
    let keyring = Keyring::from_files(&layout.tls(), opened.secrets.tls.clone(), now)?;
    make_way(layout, &opened.secrets)?;
    opened.write_files(layout)?;
    Ok(keyring.write().map(|()| keyring)?)
}

/// The password in the settings or else on disk, and where it is from.
fn given_password(layout: &Layout, token: Option<&str>) -> Result<Option<(String, String)>, IdentityError> {
    Ok(match token {
        Some(token) => Some((server_password(token)?, "the settings".to_owned())),
        None => stored_password(&layout.token())?.map(|password| (password, layout.token().display().to_string())),
    })
}

fn open_as_given(layout: &Layout, sealed: Vec<u8>, token: Option<&str>) -> Result<Opened, IdentityError> {
    let (given, origin) = given_password(layout, token)?.ok_or_else(|| IdentityError::TokenLost(layout.token()))?;
    let (secrets, password) = open(layout, &sealed, &given, &origin)?;
    if password != given {
        tracing::warn!("the token from {origin} has been rotated; the present one is in {}", layout.token().display());
    }
    Ok(Opened { secrets, password, sealed, revision: ABSENT })
}

/// Also returns the present token, which is another than `password` if that has been rotated.
fn open(layout: &Layout, sealed: &[u8], password: &str, origin: &str) -> Result<(Secrets, String), IdentityError> {
    let after_rotation = || {
        // The CAs may have moved on by one stage too.
        let key_files = ["", "next"].map(|dir| layout.tls().join(dir).join(Authority::Client.key_file()));
        let present = key_files.iter().find_map(|file| seal::handed_over(sealed, &std::fs::read(file).ok()?))?;
        let secrets = seal::unseal(sealed, &present).ok()?;
        secrets.retired_tokens.contains(&secrets.token_digest(password)).then_some((secrets, present))
    };
    match seal::unseal(sealed, password) {
        Ok(secrets) => Ok((secrets, password.to_owned())),
        Err(UnsealError::WrongToken) => after_rotation().ok_or_else(|| IdentityError::WrongToken(origin.to_owned())),
        Err(UnsealError::Damaged) => Err(IdentityError::RecordDamaged),
        Err(UnsealError::NewerFormat(format)) => Err(IdentityError::NewerFormat(format)),
    }
}

/// Whether `given` is not the agent token that came with the cluster's keys.
pub(crate) fn has_other_agent_token(layout: &Layout, given: Option<&str>) -> Result<bool, IdentityError> {
    let Some(given) = given.map(server_password).transpose()? else { return Ok(false) };
    Ok(stored_password(&layout.agent_token())? != Some(given))
}

fn stored_password(file: &Path) -> Result<Option<String>, FileError> {
    Ok(fs::read_optional(file)?.and_then(|bytes| server_password(str::from_utf8(&bytes).ok()?).ok()))
}

/// The files on disk that differ from the stored ones, with their content, provided that all may be written over.
fn files_to_restore(layout: &Layout, secrets: &Secrets) -> Result<Vec<(PathBuf, Vec<u8>)>, IdentityError> {
    let marker = Marker::read(&layout.marker())?;
    if marker.as_ref().is_some_and(|marker| marker.cluster_id != secrets.cluster_id) {
        return Err(IdentityError::OtherCluster(layout.marker()));
    }
    let disk_is_older = marker.is_some_and(|marker| marker.generation < secrets.generation);
    let mut restorations = Vec::new();
    for (name, stored) in &secrets.tls {
        let path = layout.tls().join(name);
        let on_disk = fs::read_optional(&path)?.unwrap_or_default();
        match plan::for_file(&on_disk, stored.as_bytes(), disk_is_older) {
            Action::Keep => {}
            Action::Restore => restorations.push((path, on_disk)),
            Action::Refuse => return Err(IdentityError::Replaced(path)),
        }
    }
    Ok(restorations)
}

/// Keeps a copy of what the stored files would destroy.
fn make_way(layout: &Layout, secrets: &Secrets) -> Result<(), IdentityError> {
    let restorations = files_to_restore(layout, secrets)?;
    if !restorations.is_empty() && is_established(layout) {
        let names: Vec<_> = restorations.iter().map(|(path, _)| path.display().to_string()).collect();
        tracing::warn!("restoring from the datastore what is missing, damaged or outdated: {}", names.join(", "));
    }
    for (path, on_disk) in restorations.iter().filter(|(_, on_disk)| !on_disk.is_empty()) {
        let aside = path.with_added_extension(format!("replaced-{}", &coracle_pki::sha256_hex(on_disk)[..8]));
        fs::write_atomic(&aside, on_disk, fs::PRIVATE_FILE)?;
    }
    Ok(())
}
