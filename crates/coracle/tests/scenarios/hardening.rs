//! A cluster under `--profile cis`, with real kubelets and a pod.

use coracle_lab::HostSpec;

use crate::rig::{Machine, Site, assert_holds, join_command, steps};

pub const BENCHMARK: &str = "coracle check-config --profile cis";

/// What K3s's hardening guide sets on every node.
const GUIDE: &str = "
protect-kernel-defaults: true
kubelet-arg:
  - 'streaming-connection-idle-timeout=5m'
  - 'tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,\
     TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,\
     TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305'
";
const KERNEL_SETTINGS: &str = "cd /proc/sys; echo 0 > vm/panic_on_oom; echo 1 > vm/overcommit_memory
    echo 10 > kernel/panic; echo 1 > kernel/panic_on_oops";

/// A pod that meets the standard "restricted" behind an Ingress, and one in kube-system that asks for no filter.
const WORKLOADS: &str = "
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: pages},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}},
  volumes: [{name: pages, persistentVolumeClaim: {claimName: pages}}],
  containers: [{name: web, image: 'example.test/busybox:1', volumeMounts: [{name: pages, mountPath: /www}],
    command: [sh, -ec, 'echo hardened > /www/index.html; exec httpd -f -p 8080 -h /www'],
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 8080}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web},
 spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 8080}}}}]}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: plain, namespace: kube-system}, spec: {
  nodeSelector: {kubernetes.io/hostname: agent},
  containers: [{name: shell, image: 'example.test/busybox:1', command: [sleep, '86400']}]}}
";

struct Cluster {
    server: Machine,
    /// Has no profile in its own settings.
    agent: Machine,
}

#[test]
fn the_cis_profile_hardens_a_server_and_its_agent() {
    let site = Site::new();
    let [mut server, agent] =
        [("server", 1), ("agent", 2)].map(|(name, number)| site.node(HostSpec::new(name, number)));
    server.has_traefik = true;
    server.launch("coracle server --profile cis");
    agent.write("/etc/coracle/config.yaml", GUIDE);
    agent.sh(KERNEL_SETTINGS);
    agent.launch(&join_command(&server, "10.200.0.1"));
    [&server, &agent].into_iter().for_each(Machine::wait_until_ready);
    server.apply(WORKLOADS);
    steps!(site, &Cluster { server, agent } =>
        a_privileged_pod_is_refused,
        the_audit_log_says_who_read_a_secret_and_not_what,
        a_pod_on_the_agent_has_a_filter_and_a_limit,
        every_control_has_a_verdict_and_none_fails,
        a_control_fails_once_it_is_broken,
        traefik_and_a_local_volume_serve_a_restricted_pod,
    );
}

/// The first word of the verdict on a control.
fn verdict<'a>(verdicts: &'a str, number: &str) -> &'a str {
    let line = verdicts.lines().find(|line| line.split_whitespace().nth(1) == Some(number));
    line.and_then(|line| line.split(' ').next()).unwrap_or_else(|| panic!("{number} is not in:\n{verdicts}"))
}

#[track_caller]
pub fn assert_verdicts(verdicts: &str, wanted: &str, numbers: &[&str]) {
    for number in numbers {
        assert_eq!(verdict(verdicts, number), wanted, "{number} in:\n{verdicts}");
    }
}

fn a_privileged_pod_is_refused(Cluster { server, .. }: &Cluster) {
    let refusal = server.refusal("kubectl run root --image example.test/busybox:1 --privileged");
    assert_holds(&refusal, &["violates PodSecurity \"restricted:latest\"", "privileged"]);
}

fn the_audit_log_says_who_read_a_secret_and_not_what(Cluster { server, .. }: &Cluster) {
    let log = "/var/lib/coracle/server/logs/audit.log";
    server.sh("kubectl create secret generic safe --from-literal code=hunter2; kubectl get secret safe");
    let entry = server.until(&format!("grep 'secrets/safe\",\"verb\":\"get' {log}"), "");
    assert_holds(&entry, &["\"username\":\"system:admin\""]);
    server.sh(&format!("test $(stat -c %a {log}) = 600; ! grep -e hunter2 -e aHVudGVyMg {log}"));
}

fn a_pod_on_the_agent_has_a_filter_and_a_limit(Cluster { server, agent }: &Cluster) {
    server.until("kubectl -n kube-system exec plain -- cat /proc/1/status", "Seccomp:\t2");
    // The systemd driver writes the UID with underscores.
    let uid = server.sh("kubectl -n kube-system get pod plain -o jsonpath='{.metadata.uid}'").replace('-', "?");
    let groups = format!("find /sys/fs/cgroup -type d -name '*pod{uid}*'");
    assert_eq!(
        agent.sh(&format!("for group in $({groups}); do cat $group/pids.max 2> /dev/null || true; done")),
        "4096"
    );
}

fn every_control_has_a_verdict_and_none_fails(Cluster { server, agent }: &Cluster) {
    let verdicts = server.sh(BENCHMARK);
    assert_holds(&verdicts, &["on this machine: 31 MANUAL, 25 N/A, 75 PASS"]);
    assert_verdicts(&verdicts, "PASS", &["1.1.9", "1.2.16", "1.2.28", "1.4.1", "4.2.12", "4.2.14", "5.2.1", "5.2.2"]);
    let verdicts = agent.sh(BENCHMARK);
    assert_verdicts(&verdicts, "PASS", &["1.1.21", "4.2.5", "4.2.12", "4.2.13", "4.2.14"]);
    assert_verdicts(&verdicts, "N/A", &["1.1.13", "1.2.16", "5.2.2"]);
    let running = server.until("kubectl get --raw /api/v1/nodes/agent/proxy/configz", "podPidsLimit");
    assert_holds(&running, &[r#""protectKernelDefaults":true"#, r#""streamingConnectionIdleTimeout":"5m0s""#]);
    server.until_status(0, "");
}

fn a_control_fails_once_it_is_broken(Cluster { agent, .. }: &Cluster) {
    let file = "/var/lib/coracle/agent/kubelet.kubeconfig";
    agent.sh(&format!("chmod 644 {file}"));
    let verdicts = agent.refusal(BENCHMARK);
    assert_verdicts(&verdicts, "FAIL", &["4.1.5"]);
    assert_holds(&verdicts, &[&format!("Remedy: run `chmod 600 {file}`"), " 1 FAIL"]);
    agent.sh(&format!("chmod 600 {file}; {BENCHMARK}"));
}

fn traefik_and_a_local_volume_serve_a_restricted_pod(Cluster { agent, .. }: &Cluster) {
    agent.until("curl -sSf --max-time 2 http://10.200.0.1", "hardened");
}
