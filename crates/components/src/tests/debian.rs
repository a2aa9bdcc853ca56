//! The real apt, against a repository that is signed here.

use super::hosts::{NFT_PATH, nft_package, with_nft};
use super::*;
use crate::Component::{Etcd, Nft};
use crate::Program;

const DEBIAN: &str = "ID=debian\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\n";

/// A host whose apt has one source, and has never been updated.
fn with_apt(os_release: &str, settings: &str) -> Site {
    let mut site = with_nft();
    for name in ["apt-get", "apt-config"] {
        let real = Machine::current().find_program(name).expect("these tests need apt");
        std::os::unix::fs::symlink(real, site.machine.path[0].join(name)).unwrap();
    }
    let apt = site.path("apt");
    let keyring = site.machine.debian_keyring.display().to_string();
    for folder in ["apt.conf.d", "sources.list.d", "lists"] {
        fs::create_dir_all(apt.join(folder)).unwrap();
    }
    let source = format!("deb [signed-by={keyring}] {} bookworm main\n", site.server.url());
    fs::write(apt.join("sources.list"), source).unwrap();
    let configuration = format!(
        r#"Dir::Etc "{0}"; Dir::State "{0}"; Dir::Cache "{0}"; APT::Architecture "amd64";
        APT::Update::Pre-Invoke {{ "touch {0}/hook-ran"; }}; APT::Sandbox::User "root"; {settings}"#,
        apt.display()
    );
    fs::write(site.path("apt.conf"), configuration).unwrap();
    fs::write(site.path("os-release"), os_release).unwrap();
    site.machine.apt_config = Some(site.path("apt.conf"));
    site
}

/// Replaces all that the server has with one version of nftables, under a new key that the host trusts.
fn publish(site: &Site, suite: &str, version: &str, package: &[u8]) {
    site.server.clear();
    fs::write(&site.machine.debian_keyring, "").unwrap();
    add(site, ("", "pool", suite), version, package);
    add(site, SECURITY, "1.0.1-1", b"superseded");
}

/// The folder of an archive, its pool and a suite.
const SECURITY: (&str, &str, &str) = ("debian-security/", "pool/updates", "pinned-security");

fn add(site: &Site, (folder, pool, suite): (&str, &str, &str), version: &str, package: &[u8]) {
    let path = format!("{pool}/nftables_{version}_amd64.deb");
    let index = format!(
        "Package: nftables\nVersion: {version}\nArchitecture: amd64\nFilename: {path}\nSize: {}\nSHA256: {}\n",
        package.len(),
        digest::of_bytes(package)
    );
    let release = format!(
        "Suite: {suite}\nDate: Sat, 01 Jan 2022 00:00:00 UTC\nArchitectures: amd64\nComponents: main\n\
         SHA256:\n {} {} main/binary-amd64/Packages\n",
        digest::of_bytes(&index),
        index.len()
    );
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("Release"), release).unwrap();
    let script = "trap 'gpgconf --kill gpg-agent' EXIT
        gpg --batch --passphrase '' --quick-generate-key mirror@example.test ed25519 sign never
        gpg --export >>\"$0\"
        gpg --clearsign --output - Release";
    let mut gpg = Command::new("sh");
    gpg.args(["-ec", script]).arg(&site.machine.debian_keyring).env("GNUPGHOME", home.path()).current_dir(&home);
    let signed = gpg.output().unwrap();
    assert!(signed.status.success(), "{}", String::from_utf8_lossy(&signed.stderr));

    site.server.put(&format!("{folder}{path}"), package);
    site.server.put(&format!("{folder}dists/{suite}/main/binary-amd64/Packages"), index.as_bytes());
    site.server.put(&format!("{folder}dists/{suite}/InRelease"), &signed.stdout);
}

#[tokio::test]
async fn the_pinned_package_comes_straight_from_apts_mirror() {
    let site = with_apt(DEBIAN, "");
    assert_eq!(run(&site.ensure(Nft).await.program(Program::Nft)), "v1.0.6");
    assert_eq!(site.server.requested_paths(), [NFT_PATH]);
}

#[tokio::test]
async fn a_point_release_is_followed_without_touching_the_hosts_apt() {
    let site = with_apt(DEBIAN, r#"APT::Default-Release "bookworm";"#);
    publish(&site, "pinned", "1.0.7-1+deb12u1", &nft_package("v1.0.7"));
    let before = tree(&site.path("apt"));
    assert_eq!(run(&site.ensure(Nft).await.program(Program::Nft)), "v1.0.7");
    assert_eq!(site.status(Nft), "1.0.7 debian ready");
    assert_eq!(tree(&site.path("apt")), before);
    assert_eq!(site.files().len(), 4, "archive, launcher, program and receipt");
}

#[tokio::test]
async fn a_replacement_of_another_series_is_refused() {
    let site = with_apt(DEBIAN, "");
    publish(&site, "pinned", "1.1.3-1", &nft_package("v1.1.3"));
    site.refuses(Nft, &["nftables_1.1.3-1_amd64.deb", "not of the pinned series"]).await;
    assert_eq!(site.files(), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn a_replacement_under_an_unknown_key_is_refused_even_where_apt_would_allow_it() {
    let lax = r#"Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";"#;
    let site = with_apt(DEBIAN, lax);
    publish(&site, "pinned", "1.0.7-1", &nft_package("v1.0.7"));
    let trusted = fs::read(&site.machine.debian_keyring).unwrap();
    publish(&site, "pinned", "1.0.7-1", &nft_package("v1.0.7"));
    fs::write(&site.machine.debian_keyring, trusted).unwrap();
    site.refuses(Nft, &["apt-get update failed", "not signed"]).await;
    assert_eq!(site.files(), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn apts_proxy_is_used_and_the_pin_still_holds() {
    let proxy = Server::start();
    let mut site = with_apt(DEBIAN, &format!(r#"Acquire::http::Proxy "{}";"#, proxy.url()));
    let mirror = std::mem::replace(&mut site.server, proxy);
    publish(&site, "pinned", "1.0.6-2", &nft_package("v1.0.6 rebuilt"));
    site.refuses(Nft, &["not the pinned"]).await;
    publish(&site, "pinned", "1.0.6-2", &nft_package("v1.0.6"));
    site.ensure(Nft).await;
    assert_eq!(mirror.requested_paths(), [] as [&str; 0]);
}

#[tokio::test]
async fn ubuntu_gets_nft_from_its_own_archive() {
    let site = with_apt("ID=ubuntu\nID_LIKE=debian\n", "");
    publish(&site, "bookworm", "1.0.9-1build1", &nft_package("v1.0.9"));
    assert_eq!(run(&site.ensure(Nft).await.program(Program::Nft)), "v1.0.9");
    assert_eq!(site.status(Nft), "1.0.9 apt ready");
    assert!(!site.server.requested_paths().contains(&NFT_PATH.to_owned()));
}

#[tokio::test]
async fn a_point_release_can_be_pinned_or_packed() {
    let mut site = with_apt(DEBIAN, "");
    let package = nft_package("v1.0.7");
    publish(&site, "pinned", "1.0.7-1+deb12u1", &package);
    let is_pinned =
        |lock: &str| lock.contains("/nftables_1.0.7-1+deb12u1_amd64.deb") && lock.contains(&digest::of_bytes(&package));
    let lock = site.components().pin(&[Nft], None, None).await.unwrap();
    assert!(is_pinned(&lock) && lock.contains("version = \"1.0.7\""), "{lock}");

    super::bundles::with_only_executables(&mut site).await;
    assert!(is_pinned(&site.lock), "{}", site.lock);
    assert_eq!(run(&site.ensure(Nft).await.program(Program::Nft)), "v1.0.7");
}

#[tokio::test]
async fn a_security_update_is_pinned_and_fetched_until_a_point_release_has_a_newer_build() {
    let mut site = with_apt(DEBIAN, "");
    publish(&site, "pinned", "1.0.6-2", &nft_package("v1.0.6"));
    add(&site, SECURITY, "1.0.6-2+deb12u1", &nft_package("v1.0.6 mended"));
    site.lock = site.components().pin(&[Nft], None, None).await.unwrap();
    assert_eq!(run(&site.ensure(Nft).await.program(Program::Nft)), "v1.0.6 mended");
    let path = "debian-security/pool/updates/nftables_1.0.6-2+deb12u1_amd64.deb";
    assert_eq!(site.server.requested_paths().last().unwrap(), path);

    publish(&site, "pinned", "1.0.6-2+deb12u2", &nft_package("v1.0.6 later"));
    let lock = site.components().pin(&[Nft], None, None).await.unwrap();
    assert!(lock.contains("\"pool/nftables_1.0.6-2+deb12u2_amd64.deb"), "{lock}");
}

#[tokio::test]
async fn the_makers_release_stands_in_for_a_package_that_debian_has_dropped() {
    let mut site = super::hosts::ubuntu();
    fs::write(site.path("os-release"), DEBIAN).unwrap();
    site.machine.debian_mirror = Some(site.server.url());
    assert!(site.status(Etcd).ends_with("debian missing"));
    site.ensure(Etcd).await;
    assert!(site.status(Etcd).ends_with("release ready"));

    let mut lock = crate::lock_text::LockText::parse(&site.lock).unwrap();
    lock.retain(|component| component == Etcd);
    site.lock = lock.to_string();
    super::bundles::with_only_executables(&mut site).await;
    assert!(run(&site.ensure(Etcd).await.program(Program::Etcd)).ends_with("for x86_64"));
}
