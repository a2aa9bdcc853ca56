//! Who gets through the front door, and what works through it.

use coracle_lab::Signal;

use crate::rig::workloads::fetch;
use crate::rig::{Machine, assert_holds};

pub fn a_pod_reaches_the_api_as_its_service_account(server: &Machine) {
    let script = r#"kubectl exec client -- sh -c 'cd /var/run/secrets/kubernetes.io/serviceaccount
        curl -sS --max-time 5 --cacert ca.crt -H "Authorization: Bearer $(cat token)" https://kubernetes.default.svc/api/v1/nodes'"#;
    server.until(script, r#"User \"system:serviceaccount:default:default\" cannot list"#);
    server.sh("kubectl create clusterrole see --verb list --resource nodes");
    server.sh("kubectl create clusterrolebinding see --clusterrole see --serviceaccount default:default");
    server.until(script, r#""kind": "NodeList""#);
}

pub fn kubectl_watches_and_follows_logs(server: &Machine) {
    let watch = server.background("watch", "kubectl get configmaps --watch -o name");
    let logs = server.background("follow", "kubectl logs -f deployment/web");
    server.until("cat /var/log/watch.log", "kube-root-ca.crt");
    server.until("cat /var/log/follow.log", "serving");
    server.sh("kubectl create configmap later");
    server.sh(&fetch("client", "http://web/index.html"));
    server.until("cat /var/log/watch.log", "configmap/later");
    server.until("cat /var/log/follow.log", "url:/index.html");
    [watch, logs].iter().for_each(|process| process.signal(Signal::TERM).unwrap());
}

pub fn kubectl_execs_copies_and_forwards_by_both_protocols(server: &Machine) {
    server.sh("head -c 3000000 /dev/urandom > /tmp/sent");
    for (websockets, port) in [(true, 8001), (false, 8002)] {
        let choice =
            format!("KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} KUBECTL_PORT_FORWARD_WEBSOCKETS={websockets}");
        assert_eq!(server.sh(&format!("echo hello | {choice} kubectl exec -i client -- tr a-z A-Z")), "HELLO");
        assert_eq!(server.sh(&format!("{choice} kubectl exec client -- sh -c 'exit 7' || echo $?")), "7");
        server.sh(&format!(
            "export {choice}; kubectl cp /tmp/sent client:/tmp/{port}; kubectl cp client:/tmp/{port} /tmp/{port}
             cmp /tmp/sent /tmp/{port}"
        ));
        let forward = server.background("forward", &format!("env {choice} kubectl port-forward service/web {port}:80"));
        server.until(&format!("curl -sS --max-time 5 http://127.0.0.1:{port}"), "web");
        forward.signal(Signal::TERM).unwrap();
    }
}

pub fn the_bundled_tools_need_no_arguments(server: &Machine) {
    assert_eq!(server.sh("env -u KUBECONFIG coracle kubectl get nodes -o name"), "node/edge");
    assert_holds(&server.sh("coracle ctr images list | grep example.test/busybox:1"), &["pinned"]);
    assert_holds(&server.sh("metrics"), &["coracle_datastore_compaction_lag_revisions 0"]);
    let by_name =
        "ln -s /usr/local/bin/coracle /tmp/kubectl; env -u KUBECONFIG /tmp/kubectl exec client -- echo --help";
    assert_eq!(server.sh(by_name), "--help");
}

/// The front door's own tests cover each rule. These show that the real apiserver agrees.
pub fn identity_cannot_be_forged(server: &Machine) {
    let curl = |arguments: &str| {
        server.sh(&format!("cd /var/lib/coracle/server/tls; curl -sS --max-time 20 --cacert server-ca.crt {arguments}"))
    };
    let whoami = |credentials: &str, port: u16| {
        curl(&format!(
            r#"{credentials} -H 'X-Remote-User: forged' -H 'X-Remote-Group: system:masters' \
               -H 'Content-Type: application/json' -d '{{}}' \
               https://127.0.0.1:{port}/apis/authentication.k8s.io/v1/selfsubjectreviews"#
        ))
    };
    assert_eq!(curl("https://10.200.0.1:6443/ping"), "pong");
    assert_eq!(curl("https://10.200.0.1:6443/cacerts"), server.sh("cat /var/lib/coracle/server/tls/server-ca.crt"));
    for protocol in ["--http1.1", "--http2"] {
        assert_holds(&whoami(protocol, 6443), &["Unauthorized"]);
        let scheduler = whoami(&format!("{protocol} --cert client-scheduler.crt --key client-scheduler.key"), 6443);
        assert!(scheduler.contains("system:kube-scheduler") && !scheduler.contains("system:masters"), "{scheduler}");
    }
    // Over HTTP/2 the apiserver follows a 401 with a GOAWAY, which curl may take for a cut-off body.
    assert_holds(&whoami("--http1.1", 6444), &["Unauthorized"]);
    assert_holds(&whoami("--cert client-auth-proxy.crt --key client-auth-proxy.key", 6443), &["Unauthorized"]);

    server.sh(
        "cd /tmp; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout own.key -out own.crt \
               -subj /O=system:masters/CN=system:admin",
    );
    let own = "--cert /tmp/own.crt --key /tmp/own.key";
    assert_holds(&whoami(own, 6443), &["Unauthorized"]);
    let with_token = whoami(&format!("{own} -H \"Authorization: Bearer $(kubectl create token default)\""), 6443);
    assert!(with_token.contains("serviceaccount:default:default") && !with_token.contains("masters"), "{with_token}");
    assert_holds(&server.sh("kubectl auth whoami --as alice --as-group staff"), &["alice", "staff"]);
}
