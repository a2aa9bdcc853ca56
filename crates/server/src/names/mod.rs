//! Which machine has which node name.
//!
//! A name belongs to whoever knows the password whose hash is in the name's Secret. A webhook can block a Secret, so a
//! name is first claimed in a record of our own, by compare-and-swap on a raw key. The node joins on that claim, and
//! the Secret follows when it can. The record also says whose certificates are still honoured.

mod cluster;
mod hash;
mod record;
#[cfg(test)]
mod tests;
mod upkeep;

use std::time::Duration;

use coracle_host::tasks::Tasks;
use coracle_pki::{Enrollment, Time};
use coracle_protocol::api::Failure;
use coracle_protocol::routes::{NodeEntry, Standing};
use tokio::sync::Semaphore;

use self::cluster::{Cluster, Story};
use self::hash::Hasher;
pub(crate) use self::record::Record;
use self::record::{Facts, Pending};
use crate::datastore::Fault;
use crate::raw_keys::{ABSENT, Mirror, RawKeys, Versioned};

const PREFIX: &str = "/coracle/nodes/";
/// Bounds the connections to the apiserver. The others wait their turn.
const ADMISSIONS_AT_ONCE: usize = 32;
/// Each round after the first follows someone else's change, or a step of our own.
const MAX_ROUNDS: usize = 8;
const MIRROR_PATIENCE: Duration = Duration::from_secs(2);

/// Why a name was not given, or not freed.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("the name {name} is on record with another node password{}", if *.is_pending { ", whose Secret is still pending" } else { "" })]
    Taken { name: String, is_pending: bool },
    #[error(
        "the name {0} is a server's. Remedy: choose another with --node-name, or, \
         if that server is gone for good, free it with `coracle node forget {0}`"
    )]
    OfServer(String),
    #[error("{0} is the name of the server that was asked. Remedy: choose another name")]
    Own(String),
    #[error("no node password is on record for {0}; `coracle node list` shows the names")]
    Unknown(String),
    #[error("the certificate of {0} is out of date, and its Node or its password is gone. Remedy: give a token")]
    Lapsed(String),
    #[error("the node passwords cannot be read now: {0}")]
    Unavailable(String),
}

impl From<Failure> for NameError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.to_string())
    }
}

impl From<Fault> for NameError {
    fn from(fault: Fault) -> Self {
        Self::Unavailable(fault.into())
    }
}

/// Whose certificates are honoured.
#[derive(Clone)]
pub(crate) struct Roll(pub(crate) Mirror<Record>);

impl Roll {
    /// A name without any record counts, since a datastore may be older than a node.
    pub(crate) fn honours(&self, enrollment: &Enrollment) -> bool {
        self.0
            .borrow()
            .get(&enrollment.node)
            .is_none_or(|record| record.value.enrollment.as_ref() == Some(&enrollment.id))
    }

    /// The agents whose certificates are honoured, each with whether it has a Node.
    pub(crate) fn agents(&self) -> Vec<(String, bool)> {
        let records = self.0.borrow();
        let agents = records.iter().filter(|(_, record)| record.value.enrollment.is_some() && !record.value.server);
        agents.map(|(name, record)| (name.clone(), record.value.registered)).collect()
    }

    /// The names whose passwords have no Secret yet, each with what has stood in the way.
    pub(crate) fn pending(&self) -> Vec<(String, Option<String>)> {
        let records = self.0.borrow();
        let obstacle = |record: &Record| Some(record.pending.as_ref()?.obstacle.clone());
        records.iter().filter_map(|(name, record)| Some((name.clone(), obstacle(&record.value)?))).collect()
    }

    /// Ends when the enrollment is no longer honoured, and so never if there is none.
    pub(crate) async fn struck(&self, enrollment: Option<&Enrollment>) {
        let mut changes = self.0.clone();
        while enrollment.is_none_or(|enrollment| self.honours(enrollment)) {
            if enrollment.is_none() || changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

enum Claimant<'a> {
    ThisServer,
    /// With the enrollment in its certificate, if it has shown one.
    Agent(Option<&'a str>),
}

pub(crate) struct Registry {
    pub(crate) roll: Roll,
    own_name: String,
    keys: RawKeys,
    cluster: Cluster,
    hasher: Hasher,
    turns: Semaphore,
}

impl Registry {
    /// Needs no API. `own_name` is marked as a server's unless an agent has it.
    pub(crate) async fn open(
        tasks: &Tasks,
        keys: RawKeys,
        client: kube::Client,
        own_name: &str,
    ) -> Result<Self, NameError> {
        let registry = Self {
            roll: Roll(keys.mirror(tasks, PREFIX).await?),
            own_name: own_name.to_owned(),
            keys,
            cluster: Cluster::new(client),
            hasher: Hasher::new(),
            turns: Semaphore::new(ADMISSIONS_AT_ONCE),
        };
        let mut own = registry.read(own_name).await?;
        if own.value.enrollment.is_none() && !std::mem::replace(&mut own.value.server, true) {
            registry.write(own_name, own.revision, &own.value).await?;
        }
        Ok(registry)
    }

    /// Whether the own name is known to be this server's even before [`Self::admit_self`].
    pub(crate) fn has_own_name(&self) -> bool {
        self.roll.0.borrow().get(&self.own_name).is_some_and(|record| record.value.server)
    }

    /// Who has a name now.
    pub(crate) async fn record(&self, name: &str) -> Result<Record, NameError> {
        Ok(self.observe(name).await?.value.settled().record)
    }

    /// What [`Self::admit`] would say. Nothing is changed.
    pub(crate) async fn check(&self, name: &str, password: &str) -> Result<Standing, NameError> {
        let _turn = self.turns.acquire().await;
        let facts = self.observe(name).await?.value.settled();
        self.refuse_server_name(name, &facts)?;
        self.judge(name, password, &facts).await
    }

    /// Gives an agent its name, claiming it if it is free. It is safe to cancel.
    pub(crate) async fn admit(
        &self,
        name: &str,
        password: &str,
        shown: Option<&Enrollment>,
    ) -> Result<Enrollment, NameError> {
        let _turn = self.turns.acquire().await;
        let shown = shown.filter(|enrollment| enrollment.node == name).map(|enrollment| enrollment.id.as_str());
        self.claim(name, password, Claimant::Agent(shown)).await
    }

    /// For a node that holds the key of an outdated certificate: its Node and its password must still stand.
    ///
    /// This never gives a name to anyone.
    pub(crate) async fn readmit(&self, shown: &Enrollment, password: &str) -> Result<(), NameError> {
        let _turn = self.turns.acquire().await;
        let facts = self.observe(&shown.node).await?.value.settled();
        let stands = facts.node_exists && facts.record.enrollment.as_ref() == Some(&shown.id);
        match stands && self.judge(&shown.node, password, &facts).await? == Standing::Known {
            true => Ok(()),
            false => Err(NameError::Lapsed(shown.node.clone())),
        }
    }

    /// Claims this server's own name. A server that was rebuilt from its datastore gets it with a new password.
    pub(crate) async fn admit_self(&self, password: &str) -> Result<(), NameError> {
        self.claim(&self.own_name, password, Claimant::ThisServer).await.map(drop)
    }

    async fn claim(&self, name: &str, password: &str, claimant: Claimant<'_>) -> Result<Enrollment, NameError> {
        let (is_self, shown) = match claimant {
            Claimant::ThisServer => (true, None),
            Claimant::Agent(shown) => (false, shown),
        };
        for _ in 0..MAX_ROUNDS {
            let Versioned { value: seen, revision } = self.observe(name).await?;
            let mut facts = seen.clone().settled();
            if !is_self {
                self.refuse_server_name(name, &facts)?;
            }
            let standing = match self.judge(name, password, &facts).await {
                Err(NameError::Taken { .. }) if is_self && facts.record.server => {
                    tracing::warn!(
                        "this server's node password is not the one on record for {name}, which it replaces"
                    );
                    facts = facts.released();
                    Standing::Free
                }
                standing => standing?,
            };
            if standing == Standing::Free {
                // A node that has joined since the snapshot that was restored has no record, and keeps its certificates.
                if revision == ABSENT {
                    facts.record.enrollment = shown.map(str::to_owned);
                }
                facts = facts.claimed(self.hasher.hash(password).await, shown, Time::now_utc().unix_timestamp());
            }
            facts.record.server = is_self;
            if !self.advance(name, revision, &seen, &facts).await? {
                continue;
            }
            match (standing, facts.record.enrollment) {
                (Standing::Known, Some(id)) => return Ok(Enrollment { node: name.to_owned(), id }),
                // The next round checks the outcome, since someone else may have made the Secret first.
                _ => self.tidy(name).await?,
            }
        }
        Err(contended(name))
    }

    fn refuse_server_name(&self, name: &str, facts: &Facts) -> Result<(), NameError> {
        match name.to_owned() {
            name if name == self.own_name => Err(NameError::Own(name)),
            name if facts.record.server => Err(NameError::OfServer(name)),
            _ => Ok(()),
        }
    }

    async fn judge(&self, name: &str, password: &str, facts: &Facts) -> Result<Standing, NameError> {
        match facts.hash() {
            None => Ok(Standing::Free),
            Some(hash) if self.hasher.verify(hash, password).await => Ok(Standing::Known),
            Some(_) => Err(NameError::Taken { name: name.to_owned(), is_pending: facts.valid_secret().is_none() }),
        }
    }

    /// Frees a name, and ends the certificates of its holder.
    pub(crate) async fn forget(&self, name: &str) -> Result<(), NameError> {
        if name == self.own_name {
            return Err(NameError::Own(name.to_owned()));
        }
        self.change(name, |facts| match facts.record.server || facts.record.enrollment.is_some() {
            true => Ok(facts.released()),
            false => Err(NameError::Unknown(name.to_owned())),
        })
        .await?;
        self.tidy(name).await
    }

    pub(crate) async fn list(&self) -> Result<Vec<NodeEntry>, NameError> {
        let (secrets, nodes) = self.cluster.everything().await?;
        let all = self.survey(&secrets, nodes.iter());
        Ok(all.into_iter().filter_map(|(name, facts)| facts.settled().entry(&name)).collect())
    }

    /// Brings the Secret in line with the record, as far as the API allows. What it refuses is noted, and is no error.
    async fn tidy(&self, name: &str) -> Result<(), NameError> {
        let facts = self.change(name, Ok).await?;
        let cleared = match &facts.secret {
            Some(hash) if facts.has_void_secret() => self.cluster.delete_secret(name, hash).await,
            _ => Ok(()),
        };
        let Some(Pending { hash, .. }) = &facts.record.pending else { return Ok(()) };
        let obstacle = async {
            cleared?;
            self.cluster.create_secret(name, hash).await
        }
        .await
        .err()
        .map(|failure| failure.to_string());
        let noted = self.change(name, |mut facts| {
            if let Some(pending) = facts.record.pending.as_mut().filter(|pending| pending.hash == *hash) {
                pending.obstacle = obstacle.clone().or(pending.obstacle.take());
            }
            Ok(facts)
        });
        noted.await?.record.pending.iter().for_each(|pending| self.cluster.tell(name, pending, Story::Blocked));
        Ok(())
    }

    /// Applies `decide` to the settled facts, again if someone else changes the record meanwhile.
    async fn change(&self, name: &str, decide: impl Fn(Facts) -> Result<Facts, NameError>) -> Result<Facts, NameError> {
        for _ in 0..MAX_ROUNDS {
            let Versioned { value: seen, revision } = self.observe(name).await?;
            let facts = decide(seen.clone().settled())?;
            if self.advance(name, revision, &seen, &facts).await? {
                return Ok(facts);
            }
        }
        Err(contended(name))
    }

    /// Stores the record of `next`, unless it is no longer at `revision`, and reports what became of a pending password.
    async fn advance(&self, name: &str, revision: i64, seen: &Facts, next: &Facts) -> Result<bool, NameError> {
        if seen.record != next.record && !self.write(name, revision, &next.record).await? {
            return Ok(false);
        }
        let had_obstacle = seen.record.pending.as_ref().is_some_and(|pending| pending.obstacle.is_some());
        match (&seen.record.pending, &next.record.pending, next.valid_secret()) {
            (Some(pending), None, Some(hash)) if hash != pending.hash => {
                self.cluster.tell(name, pending, Story::Overruled)
            }
            (Some(pending), None, Some(_)) if had_obstacle => self.cluster.tell(name, pending, Story::Stored),
            (_, Some(Pending { obstacle: Some(obstacle), .. }), _) if !had_obstacle => {
                tracing::warn!("node {name} may join, but its password's Secret must wait: {obstacle}");
            }
            _ => {}
        }
        Ok(true)
    }

    /// The record comes first: a claim is dropped only after its Secret exists, so one of the two is always seen.
    async fn observe(&self, name: &str) -> Result<Versioned<Facts>, NameError> {
        let Versioned { value: record, revision } = self.read(name).await?;
        let (secret, node_exists) = tokio::try_join!(self.cluster.secret(name), self.cluster.node_exists(name))?;
        Ok(Versioned { value: Facts { record, secret, node_exists }, revision })
    }

    async fn read(&self, name: &str) -> Result<Versioned<Record>, NameError> {
        let Versioned { value, revision } = self.keys.get_json(&format!("{PREFIX}{name}")).await?;
        Ok(Versioned { value: value.unwrap_or_default(), revision })
    }

    /// When this returns, the front door goes by the new record.
    async fn write(&self, name: &str, revision: i64, record: &Record) -> Result<bool, NameError> {
        let (key, value) = (format!("{PREFIX}{name}"), serde_json::to_vec(record).unwrap_or_default());
        let Some(written) = self.keys.swap(&key, revision, value).await? else { return Ok(false) };
        let mut mirror = self.roll.0.clone();
        let caught_up = mirror.wait_for(|records| records.get(name).is_some_and(|record| record.revision >= written));
        let _ = tokio::time::timeout(MIRROR_PATIENCE, caught_up).await;
        Ok(true)
    }
}

/// Whether an agent has the name. It needs no API.
pub(crate) async fn is_an_agents(keys: &RawKeys, name: &str) -> Result<bool, Fault> {
    let record = keys.get_json::<Record>(&format!("{PREFIX}{name}")).await?.value;
    Ok(record.is_some_and(|record| record.enrollment.is_some() && !record.server))
}

fn contended(name: &str) -> NameError {
    NameError::Unavailable(format!("the record of {name} keeps changing"))
}
