#!/bin/sh
# A node of upstream's programs with their default tuning. It is given only what it needs to run in a lab host.
# Its arguments are the folder of CNI plugins and, for a worker that has been given the CA, the server's address.
# SIGTERM ends all but the pods, and a second start finds the data of the first.
set -eu
name=$(uname -n)
number=${name#node-}
address=10.200.0.$number
server=${2:-127.0.0.1}
mkdir -p /root/stock /etc/cni/net.d /etc/coracle
cd /root/stock

children=
trap 'kill -s KILL $children; wait; exit' TERM
run() {
    "$@" >> "/var/log/$1.log" 2>&1 &
    children="$children $!"
}

# NAME SUBJECT: a key, a certificate and a kubeconfig.
identity() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -CA ca.crt -CAkey ca.key -keyout "$1.key" -out "$1.crt" \
        -subj "$2" -addext basicConstraints=CA:false -addext "subjectAltName=IP:127.0.0.1,IP:10.43.0.1,IP:$address" 2> /dev/null
    echo "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
        clusters: [{name: a, cluster: {server: 'https://$server:6443', certificate-authority: $PWD/ca.crt}}],
        users: [{name: a, user: {client-certificate: $PWD/$1.crt, client-key: $PWD/$1.key}}]}" > "$1.yaml"
}

if [ ! -e admin.crt ]; then
    [ -e ca.crt ] ||
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout ca.key -out ca.crt -subj /CN=ca 2> /dev/null
    identity admin /CN=admin/O=system:masters
    identity controllers /CN=system:kube-controller-manager
    identity scheduler /CN=system:kube-scheduler
    identity kubelet "/CN=system:node:$name/O=system:nodes"
    cp admin.yaml /etc/coracle/kubeconfig.yaml
    cat > containerd.toml << END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "example.test/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni.bin_dir = "$1"
END
    echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [
        {"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.42.'"$number"'.0/24"}}]}' > /etc/cni/net.d/pods.conflist
    echo "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, authentication: {x509: {clientCAFile: ca.crt}},
        clusterDNS: [$address], clusterDomain: cluster.local, oomScoreAdj: 0, failSwapOn: false, imageGCHighThresholdPercent: 100,
        evictionHard: {imagefs.available: 1%, nodefs.available: 1%}}" | sed '1s/^/---\n/' > kubelet.config
    printf '.:53 {\nbind %s\nkubernetes cluster.local {\nkubeconfig admin.yaml\n}\ncache 30\n}\n' "$address" > Corefile
fi

run containerd --config containerd.toml
if [ $# = 1 ]; then
    # Outside /var/lib and /var/log, a lab host ignores syncs.
    run etcd --data-dir /var/lib/etcd
    run kube-apiserver --advertise-address "$address" --etcd-servers http://127.0.0.1:2379 --service-cluster-ip-range 10.43.0.0/16 \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --client-ca-file ca.crt \
        --tls-cert-file admin.crt --tls-private-key-file admin.key \
        --service-account-key-file ca.crt --service-account-signing-key-file ca.key --service-account-issuer stock
fi
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
for image in /root/pause.tar /var/lib/coracle/agent/images/busybox.tar; do
    ctr --namespace k8s.io images import --local $image
done
until curl -sf --cacert ca.crt --cert admin.crt --key admin.key "https://$server:6443/readyz"; do sleep 0.1; done

if [ $# = 1 ]; then
    run kube-controller-manager --kubeconfig controllers.yaml --use-service-account-credentials \
        --service-account-private-key-file ca.key --root-ca-file ca.crt
    run kube-scheduler --kubeconfig scheduler.yaml
    run coredns
fi
run kubelet --kubeconfig kubelet.yaml --config kubelet.config --node-ip "$address"
run kube-proxy --kubeconfig admin.yaml --proxy-mode nftables --cluster-cidr 10.42.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0
wait
