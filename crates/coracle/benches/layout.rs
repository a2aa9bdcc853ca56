//! Writes `agent-code.ld`, from the functions that a real agent runs. The program under test must have its symbols.

#![expect(clippy::unwrap_used, reason = "a run that cannot go on should stop")]

#[expect(dead_code, unused_imports, unused_macros, reason = "the scenarios use the rest")]
#[path = "../tests/scenarios/rig/mod.rs"]
mod rig;

use std::collections::BTreeSet;
use std::path::Path;

use coracle_lab::HostSpec;

use self::rig::workloads::{self, fetch};
use self::rig::{Machine, Site, join_command};

const TRACER: &str = "valgrind --tool=callgrind --demangle=no --compress-strings=no --separate-recs=1 \
    --callgrind-out-file=/root/calls.%p";

fn main() {
    let site = Site::new();
    let [server, agent] = [("server", 1), ("agent", 2)].map(|(name, number)| site.node(HostSpec::new(name, number)));
    let all = agent.sh("nm /usr/local/bin/coracle | sed -n 's/.* [tT] //p'");
    assert!(!all.is_empty(), "the program has no symbols; use `make layout`");

    server.start("coracle server");
    agent.start(&format!("{TRACER} {}", join_command(&server, "10.200.0.1")));
    do_an_agents_work(&server, &agent);
    agent.stop();

    let called = agent.sh(&format!("sed -n 's/^fn=//p' /root/calls.{} | sort -u", agent.pid()));
    std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("agent-code.ld"), script(&all, &called)).unwrap();
}

fn do_an_agents_work(server: &Machine, agent: &Machine) {
    server.apply(
        &(workloads::web("web", &workloads::on("agent")) + &workloads::toolbox("client", &workloads::on("agent"))),
    );
    server.until(&fetch("client", "http://web"), "web");
    server.sh("kubectl logs deployment/web");
    agent.sh("coracle status");
}

/// `all` and `called` have one symbol a line.
///
/// Only a hash tells the instances of a generic function apart, and it changes with each version of a dependency. So the
/// other instances of each function come next, in case the list has grown old.
fn script(all: &str, called: &str) -> String {
    let exact = prefixes(all.lines().collect(), called.lines().collect());
    let related = prefixes(all.lines().map(without_hash).collect(), called.lines().map(without_hash).collect());
    let [exact, related] = [&exact, &(&related - &exact)]
        .map(|prefixes| prefixes.iter().map(|prefix| format!(".text.{prefix}*\n")).collect::<String>());
    format!(
        "/* Written by `make layout`. It puts the functions that an agent runs side by side, so that few pages hold them. */\n\
         SECTIONS {{\n\
         .text.agent : {{ *(\n.text.unlikely.*\n{exact}) }}\n\
         .text.related : {{ *(\n{related}) }}\n\
         }} INSERT BEFORE .text;\n"
    )
}

fn without_hash(symbol: &str) -> &str {
    symbol.rsplit_once("17h").map_or(symbol, |(path, _hash)| path)
}

/// Between them they match all that is called, and little else.
fn prefixes<'a>(all: BTreeSet<&'a str>, called: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let unused: Vec<_> = all.difference(&called).copied().collect();
    all.intersection(&called).map(|name| distinct_prefix(name, &unused)).collect()
}

/// The shortest start of `name` that none of `others`, which are sorted, has too.
fn distinct_prefix<'a>(name: &'a str, others: &[&str]) -> &'a str {
    let (before, after) = others.split_at(others.partition_point(|other| *other < name));
    let shared = |other: &&str| name.bytes().zip(other.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
    let length = before.last().into_iter().chain(after.first()).map(shared).max().unwrap_or(0);
    name.get(..=length).unwrap_or(name)
}
