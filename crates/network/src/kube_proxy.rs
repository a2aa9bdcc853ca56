//! What a stopped kube-proxy has left in the kernel.

use std::path::Path;

use crate::nft;

pub(crate) const TABLES: [&str; 2] = ["ip kube-proxy", "ip6 kube-proxy"];

/// Call this before kube-proxy starts.
///
/// It empties the chain of an endpoint that has gone, and deletes it later. Its successor takes a chain that exists to be
/// complete, so an endpoint that returns, as a node's resolver does at each restart, would get no traffic.
pub async fn remove_emptied_chains(nft: &Path) {
    for table in TABLES {
        // At a first start there is no table.
        let listing = tokio::process::Command::new(nft).arg(format!("list table {table}")).kill_on_drop(true).output();
        let listing = listing.await.map(|output| output.stdout).unwrap_or_default();
        for chain in emptied(&String::from_utf8_lossy(&listing)) {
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
