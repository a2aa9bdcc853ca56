//! libFuzzer, on the target that `CORACLE_FUZZ_TARGET` names. Its seeds are put into the folder of that name.

#![no_main]

use std::sync::LazyLock;

use coracle_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("CORACLE_FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name).expect("CORACLE_FUZZ_TARGET names a target");
    for (number, seed) in (target.seeds)().into_iter().enumerate() {
        std::fs::write(format!("{name}/seed-{number}"), seed).expect("the target's folder exists");
    }
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |input: &[u8]| {
    (TARGET.takes)(input);
});
