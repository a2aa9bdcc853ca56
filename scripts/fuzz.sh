#!/bin/sh
# Fuzzes the named targets, or all, for CORACLE_FUZZ_SECONDS each. What crashes one is kept in the folder `fuzz` of
# cargo's target folder, beside the inputs that were found so far.
set -eu

# cargo calls this script in place of rustc for our own crates. They alone are instrumented, which stable Rust can do.
if [ "${RUSTC_WORKSPACE_WRAPPER:-}" = "$0" ]; then
    case " $* " in
    *" --crate-name coracle_"*)
        exec "$@" -C passes=sancov-module -C llvm-args=-sanitizer-coverage-level=4 \
            -C llvm-args=-sanitizer-coverage-inline-8bit-counters -C llvm-args=-sanitizer-coverage-pc-table \
            -C llvm-args=-sanitizer-coverage-trace-compares
        ;;
    *) exec "$@" ;;
    esac
fi

RUSTC_WORKSPACE_WRAPPER=$(realpath "$0") cargo build --locked --workspace --bin coracle-fuzz --features coracle-fuzz/libfuzzer
mkdir -p "${CARGO_TARGET_DIR:-target}/fuzz"
cd "${CARGO_TARGET_DIR:-target}/fuzz"
[ $# -gt 0 ] || set -- token settings registries tunnel snapshot
for target in "$@"; do
    mkdir -p "$target"
    CORACLE_FUZZ_TARGET=$target TMPDIR=/dev/shm ../debug/coracle-fuzz "$target" \
        -max_total_time="${CORACLE_FUZZ_SECONDS:-180}" -timeout=20 -artifact_prefix="$target-"
done
