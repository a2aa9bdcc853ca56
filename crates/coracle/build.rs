//! Links a release with the agent's functions side by side.
//!
//! The kernel reads and maps code in blocks of 64 KiB or more. Left where they are, those functions touch most blocks.

use std::env::var;

fn main() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/agent-code.ld");
    println!("cargo::rerun-if-changed={script}");
    let linker =
        ["RUSTC_LINKER", "CARGO_ENCODED_RUSTFLAGS", "MOLD_PATH"].map(|name| var(name).unwrap_or_default()).concat();
    let reads_scripts = !["gold", "mold", "wild"].iter().any(|name| linker.contains(name));
    if reads_scripts && var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-T{script}");
    }
}
