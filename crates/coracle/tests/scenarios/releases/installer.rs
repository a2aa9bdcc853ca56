//! `install.sh` under systemd, from the first installation to the removal.

use coracle_lab::HostSpec;

use super::{CURRENT, EARLIER, systemd_machine, with_current, with_releases};
use crate::rig::workloads::{fetch, field_of, place_image, toolbox, web};
use crate::rig::{Machine, NODES, Site, assert_holds, steps};

const TOKEN: &str = "open $sesame";
const FILES: &str = "find /usr/local/bin /usr/local/share /etc/systemd/system /etc/coracle /var/lib/coracle ! -type d \
                     2> /dev/null | sort";
const MAIN_PROCESS: &str = "systemctl show --property MainPID --value coracle";
const WEB_PROCESS: &str = "pgrep --oldest --full '^httpd -f'";

/// The release that a story installs first.
struct Release {
    /// In `/srv/releases`.
    folder: &'static str,
    kubernetes: &'static str,
    share: fn(HostSpec) -> HostSpec,
}

struct Cluster {
    server: Machine,
    agent: Machine,
    first: Release,
    /// The [`FILES`] of both, before the script has run.
    untouched: [String; 2],
}

impl Cluster {
    fn new(site: &Site, first: Release) -> Self {
        let files = site.bare_machine((first.share)(HostSpec::new("files", 9)));
        files.sh(&format!(
            "mkdir /srv/releases/bad; cd /srv/releases/bad; cp {CURRENT}/sha256sum.txt .; echo no > coracle"
        ));
        files.background("httpd", "busybox httpd -f -h /srv/releases");
        files.until("curl -fsS http://10.200.0.9/bad/coracle", "no");
        let server = systemd_machine(site, HostSpec::new("edge", 1));
        let agent = systemd_machine(site, (first.share)(HostSpec::new("till", 2)));
        let untouched = [&server, &agent].map(|machine| machine.sh(FILES));
        Self { server, agent, first, untouched }
    }
}

/// The documented pipe, with variables before its `sh`.
fn install(version: &str, variables: &str, arguments: &str) -> String {
    format!(
        "curl -fsSL http://10.200.0.9/current/install.sh |
         INSTALL_K3S_ARTIFACT_URL=http://10.200.0.9 INSTALL_K3S_VERSION={version} {variables} sh -s - {arguments}"
    )
}

fn install_server(version: &str) -> String {
    let variables = "INSTALL_K3S_EXEC='--disable traefik' INSTALL_K3S_SYMLINK=force";
    install(version, variables, &format!("--token '{TOKEN}' --node-label site=north"))
}

#[test]
#[ignore = "needs a release: run by make test"]
fn the_script_installs_and_removes_a_cluster() {
    let site = Site::new();
    steps!(site, &Cluster::new(&site, Release { folder: "current", kubernetes: "1.34", share: with_current }) =>
        a_bad_download_or_setting_changes_nothing,
        #[vital]
        the_service_is_ready_when_the_script_ends,
        a_second_run_changes_nothing,
        a_service_runs_on_with_the_last_settings_that_worked,
        a_lock_whose_programs_cannot_be_had_is_tried_and_given_up,
        the_cluster_returns_after_a_reboot,
        killall_stops_the_pods_and_keeps_the_data,
        uninstalling_leaves_no_file,
    );
}

#[test]
#[ignore = "needs the releases that `make test-dist` builds"]
fn the_script_upgrades_a_cluster_and_takes_it_back() {
    let site = Site::new();
    steps!(site, &Cluster::new(&site, Release { folder: "earlier", kubernetes: "1.33", share: with_releases }) =>
        #[vital]
        the_service_is_ready_when_the_script_ends,
        #[vital]
        an_upgrade_takes_a_snapshot_and_leaves_the_pods_running,
        a_downgrade_is_refused,
        the_cluster_returns_after_a_reboot,
        the_snapshot_leads_back,
        uninstalling_leaves_no_file,
    );
}

fn a_bad_download_or_setting_changes_nothing(Cluster { server, .. }: &Cluster) {
    let before = server.sh(FILES);
    for (script, cause) in [
        (install("bad", "", ""), "does not have the checksum"),
        (install("missing", "", ""), "cannot get sha256sum.txt"),
        (install("current", "", "--disable treafik"), "traefik"),
        (install("current", "K3S_URL=https://10.200.0.1:6443", ""), "token"),
        (install("current", "INSTALL_K3S_SKIP_START=maybe", ""), "true or false"),
    ] {
        assert_holds(&server.refusal(&script), &[cause]);
        assert_eq!(server.sh(FILES), before, "{script}");
    }
}

fn the_service_is_ready_when_the_script_ends(Cluster { server, agent, first, .. }: &Cluster) {
    let Release { folder, kubernetes, .. } = first;
    [server, agent].into_iter().for_each(place_image);
    assert_holds(&server.sh(&install_server(folder)), &["coracle.service is running"]);
    assert_holds(
        &server.sh("/usr/local/bin/kubectl get nodes -l site=north"),
        &[" Ready ", &format!(" v{kubernetes}.")],
    );
    agent.sh(&format!(
        "cd /srv/releases/{folder}; K3S_URL=https://10.200.0.1:6443 K3S_TOKEN='{TOKEN}' INSTALL_CORACLE_AGENT_ONLY=true ./install.sh
         cmp coracle-agent /usr/local/bin/coracle"
    ));
    assert_eq!(server.sh(NODES), "<edge:Ready till:Ready>");

    for (machine, unit) in [(server, "coracle"), (agent, "coracle-agent")] {
        let public = machine.sh(&format!("systemctl cat {unit}; systemctl show {unit}; journalctl; ps -eww -o args"));
        assert!(!public.contains("sesame"), "{public}");
        assert_eq!(machine.sh(&format!("stat -c %a /etc/systemd/system/{unit}.service.env")), "600");
        assert_eq!(machine.sh(&format!("systemd-analyze verify --man=no {unit}.service 2>&1")), "");
    }
    server.sh("cd /usr/local/share; ls man/man1/coracle-status.1 bash-completion/completions/coracle");
    server.apply(&(web("web", "nodeName: edge") + &toolbox("client", "nodeName: till")));
    server.until(&fetch("client", "http://web"), "web");
}

fn a_second_run_changes_nothing(Cluster { server, first, .. }: &Cluster) {
    let process = server.sh(MAIN_PROCESS);
    for script in [install_server(first.folder), install(first.folder, "", "")] {
        assert_eq!(server.sh(&script), "coracle.service is up to date.");
    }
    assert_eq!(server.sh(MAIN_PROCESS), process);
}

/// The installer finds one mistake, the start another, and the kubelet the last.
fn a_service_runs_on_with_the_last_settings_that_worked(Cluster { server, agent, .. }: &Cluster) {
    let process = agent.sh("systemctl show --property MainPID --value coracle-agent");
    let install_typo = format!("K3S_URL=https://10.200.0.1:6443 K3S_TOKEN='{TOKEN}' {CURRENT}/install.sh");
    assert_holds(&agent.refusal(&format!("{install_typo} --kubelet-arg max-pod=50")), &["did you mean max-pods?"]);
    assert_eq!(agent.sh("systemctl show --property MainPID --value coracle-agent"), process);
    for (mistake, cause) in [("debugg: true", "debugg"), ("kubelet-arg: max-pods=-1", "maxPods")] {
        agent.write("/etc/coracle/config.yaml", mistake);
        agent.refusal("systemctl restart coracle-agent");
        agent.until("systemctl is-active coracle-agent", "");
        assert_holds(&agent.until_status(3, "runs with the last settings that worked"), &[cause]);
        server.until(&fetch("client", "http://web"), "web");
    }
    agent.sh("rm /etc/coracle/config.yaml; systemctl restart coracle-agent");
    agent.until_status(0, "is healthy");
}

fn a_lock_whose_programs_cannot_be_had_is_tried_and_given_up(Cluster { agent, .. }: &Cluster) {
    let files = ["containerd", "containerd-shim-runc-v2", "ctr"].map(|name| format!("files.'bin/{name}' = '{name}'\n"));
    let lock = format!(
        "[containerd.sources.release]\nversion = '2.3.6'\nsite = 'http://10.200.0.9'\n\
         [[containerd.sources.release.archives]]\n{}pins.x86_64 = {{path = 'absent.tgz', sha256 = '{:064}'}}",
        files.concat(),
        0
    );
    agent.write("/etc/coracle/own.toml", lock);
    agent.write("/etc/coracle/config.yaml", "components-lock: /etc/coracle/own.toml");
    agent.refusal("systemctl restart coracle-agent");
    agent.until("systemctl is-active coracle-agent", "");
    assert_holds(&agent.until_status(3, "runs with the last settings that worked"), &["cannot fetch containerd"]);
    agent.sh("rm /etc/coracle/config.yaml /etc/coracle/own.toml; systemctl restart coracle-agent");
}

fn an_upgrade_takes_a_snapshot_and_leaves_the_pods_running(Cluster { server, agent, .. }: &Cluster) {
    let web = server.sh(WEB_PROCESS);
    let client = agent.sh("pgrep --exact sleep");
    server.sh(&install("current", "", ""));
    server.until(&fetch("client", "http://web"), "web");
    agent.sh(&format!("{CURRENT}/install.sh"));

    assert_holds(&server.sh("coracle --version; kubectl version"), &["(Kubernetes 1.34.", "Server Version: v1.34."]);
    server.until("kubectl get nodes | grep -c ' Ready .* v1.34.'", "2");
    server.until(&fetch("client", "http://web"), "web");
    assert_eq!((server.sh(WEB_PROCESS), agent.sh("pgrep --exact sleep")), (web, client));
    assert_eq!(server.sh(&field_of("web", ".status.containerStatuses[0].restartCount")), "0");
    assert_holds(&server.until_status(0, "is healthy"), &["pre-upgrade-edge-"]);
    server.sh("kubectl create configmap after-the-upgrade");
}

fn a_downgrade_is_refused(Cluster { server, agent, .. }: &Cluster) {
    let process = server.sh(MAIN_PROCESS);
    for machine in [server, agent] {
        assert_holds(&machine.refusal(&install("earlier", "", "")), &["a downgrade is not possible"]);
        assert_holds(&machine.sh("coracle --version"), &["1.34."]);
    }
    assert_eq!(server.sh(MAIN_PROCESS), process);
}

fn the_cluster_returns_after_a_reboot(Cluster { server, agent, .. }: &Cluster) {
    let unpacked = "stat -c '%i %Y %n' /var/lib/coracle/components/*/receipt.json";
    let before = server.sh(unpacked);
    [server, agent].into_iter().for_each(Machine::power_cycle);
    server.until(&fetch("client", "http://web"), "web");
    agent.until("systemctl is-active coracle-agent", "");
    assert_eq!(server.sh(unpacked), before);

    let process = server.until(&format!("systemctl --quiet is-active coracle; {MAIN_PROCESS}"), "");
    server.sh(&format!("kill -s KILL {process}"));
    server.until(&format!("test $({MAIN_PROCESS}) != {process}; systemctl is-active coracle"), "");
}

fn the_snapshot_leads_back(Cluster { server, agent, .. }: &Cluster) {
    server.sh(
        "systemctl stop coracle; coracle reset --yes --keep-data
         curl -fsS -o /tmp/coracle http://10.200.0.9/earlier/coracle; chmod +x /tmp/coracle
         /tmp/coracle server --cluster-reset --cluster-reset-restore-path /var/lib/coracle/server/db/snapshots/pre-upgrade-*
         /tmp/coracle install",
    );
    assert_holds(&server.refusal("kubectl get configmap after-the-upgrade"), &["NotFound"]);
    agent.sh("coracle reset --yes");
    place_image(agent);
    server.sh("coracle node forget till");
    agent.sh(&format!("{EARLIER}/install.sh"));
    server.until("kubectl get nodes | grep -c ' Ready .* v1.33.'", "2");
    server.until(&fetch("client", "http://web"), "web");
}

fn killall_stops_the_pods_and_keeps_the_data(Cluster { server, .. }: &Cluster) {
    server.sh("coracle-killall.sh; ! pgrep 'kube|containerd|pause|httpd|coracle'");
    assert_holds(&server.until_status(1, "Coracle is not running"), &["systemctl start coracle.service"]);
    server.sh("systemctl start coracle");
    server.until(&fetch("client", "http://web"), "web");
}

fn uninstalling_leaves_no_file(Cluster { server, agent, untouched, .. }: &Cluster) {
    for (machine, before) in [server, agent].into_iter().zip(untouched) {
        machine.sh("coracle-uninstall.sh --delete-snapshots; ! pgrep 'kube|containerd|pause|httpd|coracle'");
        assert_eq!(&machine.sh(FILES), before);
    }
}
