//! Undoes what other programs do to the rules.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use coracle_config::PodBackend;
use coracle_host::tasks::{Changes, Tasks, Trouble, reconcile};
use tokio::sync::watch;

use crate::netfilter::Netfilter;
use crate::{Error, PodNetwork, docker, host_ports, kube_proxy, policy, rules, services};

/// A subscription would have the kernel describe each change to the rules of Services to us.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const RESYNC: Duration = Duration::from_secs(30);
/// Copying kube-proxy's rules takes at most one part in this many of a core.
const COPYING_SHARE: u32 = 20;

impl PodNetwork {
    /// Keeps our rules in place, and kube-proxy's if it has some. The result tells when a service proxy must write anew.
    pub fn guard_rules(&self, tasks: &Tasks, has_kube_proxy: bool) -> watch::Receiver<()> {
        let changes = Changes::default();
        let outdated = Changes::default();
        let must_restart = outdated.subscribe();
        let [wipes, of_services, of_docker] = [(); 3].map(|()| changes.subscribe());
        tasks.spawn_loop("the look at the firewall", announce_each_change(changes));
        let network = self.clone();
        tasks.spawn_loop("the guard of the rules", async move {
            let round = |()| network.mend(has_kube_proxy, &outdated);
            reconcile("put back the rules that were wiped", RESYNC, wipes, round).await
        });
        if has_kube_proxy {
            let network = self.clone();
            tasks.spawn_loop("the copy of kube-proxy's rules", async move {
                reconcile("copy kube-proxy's rules", RESYNC * 10, of_services, |()| network.copy_services()).await
            });
        }
        if self.cluster.flannel_backend != PodBackend::None {
            tasks.spawn_loop("the brake on floods of connections", self.clone().brake_floods());
            let network = self.clone();
            tasks.spawn_loop("the way past Docker's policy", async move {
                let round = |()| docker::let_through(&network.cluster.cluster_cidrs, &network.cni.run_dir);
                reconcile("let pods past Docker's FORWARD policy", RESYNC, of_docker, round).await
            });
        }
        must_restart
    }

    async fn mend(&self, has_kube_proxy: bool, outdated: &Changes) -> Result<(), Error> {
        let run_dir = &self.cni.run_dir;
        let mut outcome = Ok(());
        for table in [policy::TABLE, rules::TABLE, host_ports::TABLE] {
            outcome = outcome.and(table.mend(&self.nft, run_dir).await.map(drop));
        }
        let mut were_wiped = false;
        for table in kube_proxy::TABLES.into_iter().filter(|_| has_kube_proxy).chain([services::TABLE]) {
            let mended = table.mend(&self.nft, run_dir).await;
            were_wiped |= !matches!(mended, Ok(false));
            if let Err(error) = mended {
                outcome = outcome.and(table.forget(run_dir)).and(Err(error));
            }
        }
        if were_wiped {
            outdated.announce();
        }
        outcome
    }

    async fn copy_services(&self) -> Result<(), Error> {
        let began = Instant::now();
        kube_proxy::copy_tables(&self.nft, &self.cni.run_dir).await?;
        tokio::time::sleep((began.elapsed() * COPYING_SHARE).min(RESYNC)).await;
        Ok(())
    }
}

async fn announce_each_change(changes: Changes) -> Infallible {
    let mut trouble = Trouble::new("see whether the firewall has changed");
    let mut netfilter = None;
    let mut last = None;
    loop {
        let now = trouble.note(generation(&mut netfilter).await);
        if now != last {
            changes.announce();
        }
        last = now;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// The socket is kept for as long as it works.
async fn generation(kept: &mut Option<Netfilter>) -> io::Result<Option<u32>> {
    let netfilter = kept.take().map_or_else(Netfilter::open, Ok)?;
    let answer = netfilter.generation().await?;
    *kept = Some(netfilter);
    Ok(answer)
}
