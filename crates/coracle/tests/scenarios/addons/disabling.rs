//! Turning the parts off.

use super::example::ENTRY;
use super::manifests::MADE;
use super::{Cluster, SERVER, curl};
use crate::rig::assert_holds;
use crate::rig::workloads::fetch;

const PACKAGED: &str = "kubectl get -A -o name \
    addons,apiservices,clusterroles,crds,deployments,ingressclasses,services,storageclasses,validatingadmissionpolicies |
    grep -E 'traefik|metrics|local-|servicelb|linked' | grep -Ev 'traefik-config|v1alpha1.traefik.io' | xargs -I {} echo '<{}>' | xargs";

pub fn disabling_removes_each_part_and_no_data(Cluster { server, agent, outside }: &Cluster) {
    let flags = "--disable traefik,servicelb,local-storage,metrics-server --disable=extra --disable-network-policy";
    server.stop();
    server.start(&format!("{SERVER} {flags}"));
    agent.stop();
    agent.start_again();
    // The one definition that stays has a user's object.
    let in_use = "[<customresourcedefinition.apiextensions.k8s.io/ingressroutes.traefik.io>]";
    server.until(&format!("echo \"[$({PACKAGED})]\""), in_use);
    server.until("kubectl get services -A -o jsonpath='<{..loadBalancer.ingress}>'", "<>");
    outside.until(&format!("! {}", curl("http://10.200.0.2:8101")), "");
    for node in [server, agent] {
        node.until("! nft list table inet coracle-policy", "");
    }
    server.until(&fetch("client", "http://store.guestbook"), ENTRY);
    server.until(MADE, "<later one>");
    server.sh("kubectl get pvc/linked ingressroute/web; ls /srv/extra/linked.yaml /srv/extra/data.json");

    server.stop();
    server.start(&format!("{SERVER} {flags} --disable-helm-controller"));
    server.until("! kubectl get clusterrolebindings -o name | grep coracle.helm", "");
    assert_holds(&server.sh("kubectl get helmchart/oci configmap/oci -o name"), &["helmchart", "configmap"]);
}
