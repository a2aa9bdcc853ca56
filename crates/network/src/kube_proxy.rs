//! kube-proxy's rules in the kernel.

use std::path::Path;

use coracle_host::fs::{self, PathContext};
use coracle_host::tasks::BoxError;
use ipnet::IpNet;

use crate::family::Family;
use crate::table::{Table, rules_dir};
use crate::{Error, nft};

pub(crate) const TABLES: [Table; 2] =
    [Table { name: "ip kube-proxy", telltale: "nat-output" }, Table { name: "ip6 kube-proxy", telltale: "nat-output" }];

/// A link to a kube-proxy that has kept its rules in iptables or IPVS, where only it can find them.
const ELSEWHERE: &str = "kube-proxy-elsewhere";

/// Call this before a kube-proxy starts that is not known to use nftables.
pub fn note_other_mode(program: &Path, run_dir: &Path) -> Result<(), Error> {
    fs::create_private_dir(&rules_dir(run_dir))?;
    Ok(fs::symlink_atomic(program, &rules_dir(run_dir).join(ELSEWHERE))?)
}

/// Passes once it has written the rules for the families of these ranges.
pub async fn check_rules(service_ranges: &[IpNet]) -> Result<(), BoxError> {
    for range in service_ranges {
        if !TABLES[Family::of(range.addr()) as usize].has_rules().await? {
            return Err("it has written none; see kube-proxy.log".into());
        }
    }
    Ok(())
}

/// For a node on which kube-proxy runs no more.
pub async fn remove_rules(nft: &Path, run_dir: &Path) -> Result<(), Error> {
    for table in TABLES {
        table.forget(run_dir)?;
        if table.has_rules().await? {
            nft::apply(nft, &nft::removal(table.name)).await?;
        }
    }
    let link = rules_dir(run_dir).join(ELSEWHERE);
    if link.exists() {
        let mut cleanup = tokio::process::Command::new(&link);
        cleanup.arg("--cleanup").env_clear().env("PATH", coracle_host::STANDARD_PATH).kill_on_drop(true);
        // It also fails for the modes that the host has no programs for.
        cleanup.output().await.at("run", &link)?;
    }
    Ok(fs::remove_file(&link)?)
}

/// kube-proxy takes up to an hour to notice that its rules are gone, and needs the API to start again.
pub(crate) async fn copy_tables(nft: &Path, run_dir: &Path) -> Result<(), Error> {
    for table in TABLES {
        if table.has_rules().await? {
            let listing = nft::listing(nft, table.name).await;
            // It may have been wiped meanwhile.
            if !listing.is_empty() && table.has_rules().await? {
                table.keep(run_dir, &(nft::removal(table.name) + &listing))?;
            }
        }
    }
    Ok(())
}

/// Call this before kube-proxy starts.
///
/// It empties the chain of an endpoint that has gone, and deletes it later. Its successor takes a chain that exists to be
/// complete, so an endpoint that returns, as a node's resolver does at each restart, would get no traffic.
pub async fn remove_emptied_chains(nft: &Path) {
    for Table { name: table, .. } in TABLES {
        for chain in emptied(&nft::listing(nft, table).await) {
            if let Err(error) = nft::apply(nft, &format!("delete chain {table} {chain}\n")).await {
                tracing::warn!("cannot remove kube-proxy's empty chain {chain}: {error}");
            }
        }
    }
}

fn emptied(listing: &str) -> Vec<&str> {
    let lines = listing.lines().map(str::trim);
    let empty = lines.clone().zip(lines.skip(1)).filter(|(_, next)| *next == "}");
    let names = empty.filter_map(|(line, _)| line.strip_prefix("chain ")?.strip_suffix(" {"));
    names.filter(|name| name.starts_with("endpoint-")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_endpoints_chains_without_rules_count() {
        let listing =
            "\tchain services {\n\t}\n\tchain endpoint-A {\n\t\tdrop\n\t}\n\n\tchain endpoint-B/udp {\n\t}\n}";
        assert_eq!(emptied(listing), ["endpoint-B/udp"]);
    }
}
