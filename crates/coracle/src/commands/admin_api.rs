//! What the commands that work through the API have in common.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Arg, ArgMatches, Command};
use coracle_config::{Loader, path_flags};
use coracle_protocol::api::within;
use k8s_openapi::jiff::SignedDuration;

use super::text_of;

pub const API_TIME: Duration = Duration::from_secs(60);

pub fn through_api(name: &'static str) -> Command {
    let kubeconfig =
        Arg::new("kubeconfig").long("kubeconfig").help("Admin kubeconfig [default: $KUBECONFIG, or this server's]");
    Command::new(name).args(path_flags()).arg(kubeconfig)
}

pub fn admin_client(loader: &Loader, matches: &ArgMatches) -> anyhow::Result<kube::Client> {
    let from_environment = std::env::var_os("KUBECONFIG")
        .and_then(|list| std::env::split_paths(&list).next())
        .filter(|path| *path != PathBuf::new());
    let kubeconfig = match text_of(matches, "kubeconfig").map(PathBuf::from).or(from_environment) {
        Some(given) => given,
        None => loader.paths()?.server_dir().join("cred/admin.kubeconfig"),
    };
    coracle_protocol::api::client(&kubeconfig).context("run this on a server as root, or give --kubeconfig")
}

pub async fn server_ca(client: &kube::Client) -> anyhow::Result<String> {
    Ok(within(API_TIME, client.request_text(http::Request::get("/cacerts").body(Vec::new())?)).await?)
}

pub fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let parsed = if text.trim() == "0" { Some(SignedDuration::ZERO) } else { text.trim().parse().ok() };
    parsed
        .filter(|lifetime: &SignedDuration| !lifetime.is_negative())
        .ok_or("write hours, minutes or seconds, such as 1h30m")
}
