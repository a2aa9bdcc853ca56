//! An nftables table that is put back when another program wipes it, as a reload of the host's firewall does.
//!
//! The script that last made it is kept in the run folder, so that needs neither the API nor whoever wrote it.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use coracle_host::fs::{self, PathContext};
use netlink_packet_netfilter::nftables::{ChainAttribute, ChainMessage, NfTablesMessage};
use netlink_packet_netfilter::{NetfilterMessageInner, NetfilterProtoFamily};
use rtnetlink::packet_core::NLM_F_ACK;

use crate::netfilter::Netfilter;
use crate::{Error, nft};

#[derive(Clone, Copy)]
pub(crate) struct Table {
    /// With its family.
    pub(crate) name: &'static str,
    /// A chain that has rules whenever the table exists.
    pub(crate) telltale: &'static str,
}

/// Tells whether another process may have changed a table, so that an idle node need not write its own again and again.
#[derive(Default)]
pub struct Drift(Option<(u32, Instant)>);

impl Drift {
    /// A transaction of ours that changes nothing is not counted by the kernel, and can hide one of another's.
    const LONGEST_TRUST: Duration = Duration::from_secs(600);

    /// Whether that is so since the last time that this said so.
    pub async fn is_possible(&mut self) -> bool {
        let generation = async { Netfilter::open().ok()?.generation().await.ok()? }.await;
        let of_others = generation.map(|all| all.wrapping_sub(nft::TRANSACTIONS.load(Ordering::Relaxed)));
        if self.0.is_some_and(|(known, since)| Some(known) == of_others && since.elapsed() < Self::LONGEST_TRUST) {
            return false;
        }
        self.0 = of_others.map(|count| (count, Instant::now()));
        true
    }
}

/// Holds all that is kept about rules.
pub(crate) fn rules_dir(run_dir: &Path) -> PathBuf {
    run_dir.join("rules")
}

impl Table {
    /// Runs and keeps a script. Plugins run side by side, so that is made under a lock.
    pub(crate) async fn set(
        self,
        nft: &Path,
        run_dir: &Path,
        script: impl FnOnce() -> Result<String, Error>,
    ) -> Result<(), Error> {
        let _lock = self.lock(run_dir).await?;
        let script = script()?;
        nft::apply(nft, &script).await?;
        self.keep(run_dir, &script)
    }

    /// Like [`Self::set`], but it runs only the `difference` from the kept script, if the table will take that.
    pub(crate) async fn amend(
        self,
        nft: &Path,
        run_dir: &Path,
        whole: &str,
        difference: Option<&str>,
    ) -> Result<(), Error> {
        let _lock = self.lock(run_dir).await?;
        let is_amended = match difference {
            Some(difference) if self.has_rules().await? => {
                let outcome = nft::apply(nft, difference).await;
                outcome.inspect_err(|error| tracing::warn!("writing the table {} anew, as {error}", self.name)).is_ok()
            }
            _ => false,
        };
        if !is_amended {
            nft::apply(nft, whole).await?;
        }
        self.keep(run_dir, whole)
    }

    pub(crate) fn keep(self, run_dir: &Path, script: &str) -> Result<(), Error> {
        Ok(fs::write_atomic(&self.file(run_dir), script, fs::PRIVATE_FILE).map(drop)?)
    }

    pub(crate) fn kept(self, run_dir: &Path) -> Result<Option<String>, Error> {
        Ok(fs::read_optional(&self.file(run_dir))?.map(|script| String::from_utf8_lossy(&script).into_owned()))
    }

    pub(crate) fn forget(self, run_dir: &Path) -> Result<(), Error> {
        Ok(fs::remove_file(&self.file(run_dir))?)
    }

    /// Runs the kept script if its rules are gone, and says whether they were.
    pub(crate) async fn mend(self, nft: &Path, run_dir: &Path) -> Result<bool, Error> {
        let _lock = self.lock(run_dir).await?;
        if self.has_rules().await? {
            return Ok(false);
        }
        let Some(script) = self.kept(run_dir)?.filter(|script| *script != nft::removal(self.name)) else {
            return Ok(false);
        };
        tracing::warn!("another program has wiped the nftables table {}; putting it back", self.name);
        nft::apply(nft, &script).await.map(|()| true)
    }

    pub(crate) async fn has_rules(self) -> Result<bool, Error> {
        let (family, name) = match self.name.split_once(' ').unwrap_or_default() {
            ("ip", name) => (NetfilterProtoFamily::IPv4, name),
            ("ip6", name) => (NetfilterProtoFamily::IPv6, name),
            (_, name) => (NetfilterProtoFamily::Inet, name),
        };
        let attributes = vec![ChainAttribute::Table(name.into()), ChainAttribute::Name(self.telltale.into())];
        let is_used = |answer| match answer {
            NetfilterMessageInner::NfTables(NfTablesMessage::NewChain(chain)) => {
                Some(!chain.attributes.contains(&ChainAttribute::Use(0)))
            }
            _ => None,
        };
        let request = NfTablesMessage::GetChain(ChainMessage { attributes });
        match async { Netfilter::open()?.ask(family, NLM_F_ACK, request, is_used).await }.await {
            Ok(answers) => Ok(answers.contains(&true)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(source) => Err(Error::Netlink { action: format!("look at the table {}", self.name), source }),
        }
    }

    fn file(self, run_dir: &Path) -> PathBuf {
        rules_dir(run_dir).join(self.name.replace(' ', "-"))
    }

    async fn lock(self, run_dir: &Path) -> Result<File, Error> {
        let path = self.file(run_dir).with_extension("lock");
        fs::create_private_dir(&rules_dir(run_dir))?;
        let lock = coracle_host::lock::open(&path).at("create", &path)?;
        let locked = tokio::task::spawn_blocking(|| lock.lock().map(|()| lock)).await;
        Ok(locked.unwrap_or_else(|error| Err(error.into())).at("lock", &path)?)
    }
}
