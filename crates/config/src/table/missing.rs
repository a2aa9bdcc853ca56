//! K3s's flags that are refused by name.

use super::{args, list, single, switch};
use crate::flag::Flag;

pub(super) static FLAGS: &[Flag] = &[
    // Not implemented: logs and metrics.
    single("log").alias(&["l"]),
    switch("alsologtostderr"),
    switch("enable-pprof"),
    // Not implemented: ports.
    switch("disable-apiserver-lb").agent(),
    single("supervisor-port").server(),
    single("apiserver-port").server(),
    single("apiserver-bind-address").server(),
    // Not implemented: network.
    single("flannel-conf"),
    single("flannel-cni-conf"),
    switch("flannel-external-ip").server(),
    single("vpn-auth").env("VPN_AUTH").secret(),
    single("vpn-auth-file").env("VPN_AUTH_FILE"),
    // Not implemented: add-ons.
    single("servicelb-namespace").server(),
    single("helm-job-image").server(),
    args("helm-controller-arg").server(),
    args("kube-cloud-controller-manager-arg").server().alias(&["kube-cloud-controller-arg"]),
    // Not implemented: datastore.
    switch("kine-tls").server(),
    // Retired by K3s.
    list("no-deploy").server().replaced_by("disable"),
    switch("no-flannel").replaced_by("flannel-backend=none"),
    single("cluster-secret").env("CLUSTER_SECRET").secret().replaced_by("token"),
];
