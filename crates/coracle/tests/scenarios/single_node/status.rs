//! `coracle status`.

use crate::rig::{Machine, assert_holds, secrets};

pub fn the_status_is_one_screen(server: &Machine) {
    let screen = server.until("coracle status", "edge (server) is healthy");
    assert_holds(&screen, &["with Kubernetes 1.", "kube-apiserver", "sqlite, serving", "is the first to expire"]);
    assert!(screen.lines().count() < 24, "{screen}");

    server.until("coracle status", "etcd-snapshot-edge-");
    let snapshot = server.save_snapshot("kept", "");
    let status: serde_json::Value = serde_json::from_str(&server.sh("coracle status -o json")).unwrap();
    assert_eq!((&status["health"], &status["problems"]), (&"healthy".into(), &serde_json::json!([])));
    assert!(snapshot.ends_with(status["lastSnapshot"]["name"].as_str().unwrap()), "{status}");
    assert_holds(&server.refusal("setpriv --reuid 1000 coracle status"), &["root", "sudo"]);
}

pub fn the_status_works_while_the_api_is_down(server: &Machine) {
    let apiserver = server.child("kube-apiserver").unwrap();
    let as_balancer = "curl -ksS -w '<%{http_code}>' https://10.200.0.1:6443/readyz https://10.200.0.1:6443/livez";
    server.until(as_balancer, "<200><200>");
    server.sh(&format!("kill -s STOP {apiserver}"));
    let screen = server.until_status(1, "this server's API is down");
    let verdicts = server.try_sh(as_balancer);
    server.sh(&format!("kill -s CONT {apiserver}"));
    assert_eq!(verdicts.as_deref(), Ok("<503><503>"));
    assert_holds(&screen, &["is failing", "sqlite, serving", "Remedy:", "kube-apiserver.log"]);
    server.until_status(0, "is healthy");
}

pub fn the_support_bundle_has_no_secret(server: &Machine) {
    // The kubelet and containerd both log the command that cannot be run.
    server.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: leaky}, spec: {restartPolicy: Never, containers: [{
          name: a, image: 'example.test/busybox:1', command: ['$(WORD)'],
          env: [{name: WORD, valueFrom: {secretKeyRef: {name: precious, key: word}}}]}]}}",
    );
    server.until("cat /var/lib/coracle/logs/kubelet.log | grep 'executable file not found'", secrets::VALUE);
    server.sh("kubectl delete pod leaky");
    let notice = server.sh("coracle status --bundle /tmp/outline.tgz --kubeconfig /nowhere 2>&1");
    assert_holds(&notice, &["as outlines"]);
    let outlines = server.sh("tar xOf /tmp/outline.tgz");
    assert!(outlines.contains("pod=\"default/leaky\"") && !outlines.contains(secrets::VALUE));

    let secrets = server.sh("cd /var/lib/coracle/server; cut -d: -f4 token agent-token; cat /etc/coracle/node/password
        sed -s -n 2p tls/*.key");
    server.sh("cd /var/lib/coracle; cat server/token server/agent-token /etc/coracle/node/password server/tls/*.key \
        >> logs/kube-scheduler.log");
    let names =
        server.sh("coracle status --bundle /tmp/bundle.tgz; stat -c %a /tmp/bundle.tgz; tar tf /tmp/bundle.tgz");
    assert_holds(&names, &["600", "status.json", "settings.txt", "logs/coracle.log", "logs/kubelet.log"]);
    let content = server.sh("tar xOf /tmp/bundle.tgz");
    assert_holds(&content, &["is ready after", "cluster-cidr", "(hidden)", "executable file not found"]);
    for secret in secrets.lines().chain([secrets::VALUE]) {
        assert!(!content.contains(secret), "{secret:?} is in the bundle");
    }
}
