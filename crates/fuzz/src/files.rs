//! `config.yaml` and `registries.yaml`.

use std::path::Path;

use coracle_config::{Error, Flavor, Loaded, Loader, Role};

use crate::Target;

pub(crate) const SETTINGS: Target = Target { name: "settings", seeds: || vec![CONFIG.into()], takes: settings };
pub(crate) const REGISTRIES: Target = Target { name: "registries", seeds: || vec![MIRRORS.into()], takes: registries };

const CONFIG: &str = r#"
token: &secret "pass word"
agent-token: *secret
node-name: edge-1
node-ip: 10.0.0.1,fd00::1
cluster-cidr: 10.42.0.0/16,fd00:42::/56
service-cidr: 10.43.0.0/16,fd00:43::/112
service-node-port-range: 30000-32767
tls-san: [a.example.test, 10.0.0.2]
disable+:
  - traefik
node-label: [site=north]
node-taint: ['gpu=yes:NoSchedule']
kubelet-arg: [max-pods=50]
write-kubeconfig-mode: "0644"
certificate-lifetime: 30d
cluster-init: true
etcd-snapshot-schedule-cron: "0 */12 * * *"
etcd-s3: true
etcd-s3-bucket: backups
etcd-s3-endpoint: s3.example.test:9000
etcd-s3-access-key: user
etcd-s3-secret-key: password
"#;

const MIRRORS: &str = r#"
mirrors:
  docker.io:
    endpoint: &mirror ["https://mirror.example.test:5000/v2", "http://[fd00::1]"]
    rewrite:
      "^library/(?P<name>.*)": "copies/${name}/$1"
  "*":
    endpoint: *mirror
configs:
  "mirror.example.test:5000":
    auth: {username: user, password: "pass word"}
    tls: {insecure_skip_verify: true}
  other.example.test:
    auth:
      auth: dXNlcjpwYXNzd29yZA==
"#;

/// The settings of a machine whose files are all in `dir`.
pub(crate) fn load(dir: &Path, config: &[u8], role: Role) -> Result<Loaded, Error> {
    std::fs::write(dir.join("config.yaml"), config).unwrap();
    let variables = [("K3S_CONFIG_FILE", "config.yaml"), ("K3S_DATA_DIR", "data")];
    let variables = variables.map(|(name, file)| (name.into(), dir.join(file).into()));
    Loader::new(Flavor::Coracle, variables).with_hostname("edge-1").load(role)
}

fn settings(input: &[u8]) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let shown =
        |role| load(dir.path(), input, role).map(|loaded| loaded.report.to_string()).map_err(|error| error.to_string());
    let [for_server, _] = [Role::Server, Role::Agent].map(shown);
    for_server.is_ok()
}

fn registries(input: &[u8]) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("registries.yaml");
    std::fs::write(&file, input).unwrap();
    let loaded = load(dir.path(), format!("private-registry: {}", file.display()).as_bytes(), Role::Server).unwrap();
    coracle_runtime::review(&loaded.settings).map_err(|error| error.to_string()).is_ok()
}
