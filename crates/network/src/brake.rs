//! Keeps pods from filling the kernel's table of connections, in which nobody on the node could then open another.
//!
//! A standing limit for each pod would cost every new connection a walk through all of that pod's. So nothing is
//! limited until the table is nearly full, and then only the pods that have most of it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use coracle_host::kernel::read_sysctl;
use coracle_host::status::{Severity, Witness};
use coracle_host::tasks::{Trouble, aside};
use coracle_protocol::addresses::comma_list;

use crate::family::Family;
use crate::nft::{self, chain};
use crate::pods::Pods;
use crate::{Error, POD_GROUP, PodNetwork, conntrack};

pub(crate) const TABLE: &str = "inet coracle-brake";
/// In percent of the table. Counting takes a while, during which the table fills further.
const BRAKING_FROM: u64 = 75;
const RELEASING_BELOW: u64 = 70;
/// A pod with less of the table than this many percent is never held back.
const FAIR_SHARE: u64 = 5;
/// Nor are pods that have less than this together. Then the flows are the host's, or come from outside.
const LEAST_BLAME: u64 = 25;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(10);
const REMEDY: &str = "have such pods reuse their connections, or raise the sysctl net.netfilter.nf_conntrack_max";

impl PodNetwork {
    pub(crate) async fn brake_floods(self) -> Infallible {
        let mut trouble = Trouble::new("hold back the pods that fill the table of connections");
        // `None` while the kernel may have an earlier run's rules.
        let mut braked = None::<BTreeSet<IpAddr>>;
        let mut counted = None::<Instant>;
        let mut _witness = None;
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let read = |name| read_sysctl(&format!("net/netfilter/nf_conntrack_{name}"))?.parse::<u64>().ok();
            let Some((count, max)) = read("count").zip(read("max").filter(|max| *max > 0)) else { continue };
            let percent = count * 100 / max;
            let wanted = match percent {
                ..RELEASING_BELOW => Ok(BTreeSet::new()),
                BRAKING_FROM.. if counted.is_none_or(|at| at.elapsed() > RECOUNT_INTERVAL) => self.greedy(max).await,
                _ => continue,
            };
            counted = (percent >= BRAKING_FROM).then(Instant::now);
            let applied = async {
                let wanted = wanted?;
                if braked.as_ref() != Some(&wanted) || !wanted.is_empty() {
                    nft::apply(&self.nft, &script(&wanted)).await?;
                }
                Ok::<_, Error>(wanted)
            };
            let now = trouble.note(applied.await);
            let cause = now.as_ref().filter(|_| counted.is_some()).map(|pods| cause(percent, pods));
            if let Some(cause) = cause.as_ref().filter(|_| now != braked) {
                tracing::warn!("{}", coracle_errors::with_remedy(cause, Some(REMEDY)));
            }
            _witness = cause.map(|cause| Witness::of_problem(Severity::Degraded, &cause, REMEDY));
            braked = now;
        }
    }

    /// The local pods that have over their share, and at least half as many as the one with most, if that would help.
    async fn greedy(&self, max: u64) -> Result<BTreeSet<IpAddr>, Error> {
        let count =
            || tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(conntrack::by_source());
        let counts = aside(count).await.map_err(|source| Error::Netlink { action: "count flows".into(), source })?;
        let pods = Pods::new(&self.cni.run_dir).all()?;
        let flows = |addresses: &[IpAddr]| addresses.iter().filter_map(|address| counts.get(address)).sum::<u64>();
        let most = pods.iter().map(|pod| flows(&pod.addresses)).max().unwrap_or(0);
        let greedy = pods.into_iter().filter(|pod| flows(&pod.addresses) >= (max * FAIR_SHARE / 100).max(most / 2));
        let addresses = Vec::from_iter(greedy.flat_map(|pod| pod.addresses));
        let are_the_cause = flows(&addresses) >= max * LEAST_BLAME / 100;
        Ok(addresses.into_iter().filter(|_| are_the_cause).collect())
    }
}

fn cause(percent: u64, pods: &BTreeSet<IpAddr>) -> String {
    let effect = match pods.is_empty() {
        true => "at 100% new ones are dropped".to_owned(),
        false => format!("the pods at {} have most, and may open no more for now", comma_list(pods)),
    };
    format!("the kernel's table of connections is {percent}% full; {effect}")
}

/// A connection whose first packet is dropped takes no entry.
fn script(pods: &BTreeSet<IpAddr>) -> String {
    if pods.is_empty() {
        return nft::removal(TABLE);
    }
    let rule =
        |pod: &IpAddr| format!("iifgroup {POD_GROUP} {} saddr {pod} ct status ! confirmed drop", Family::of(*pod));
    nft::replacement(TABLE, &chain("brake", "filter hook prerouting priority mangle", pods.iter().map(rule)))
}
