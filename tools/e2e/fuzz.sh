#!/bin/sh
# fuzz.sh SECONDS TARGET...: runs libFuzzer on each of text, onnx and wyoming. What it finds is left in target/fuzz.
set -eu

# Cargo calls this script again as a wrapper, so that only Voxhall's own crates are instrumented.
if [ -n "${FUZZ_IS_WRAPPING:-}" ]; then
    case "$*" in
    *voxhall_kernels* | *voxhall_audio* | *--print*) exec "$@" ;;
    esac
    exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
fi

cd "$(dirname "$0")/../.."
seconds=$1 built=${CARGO_TARGET_DIR:-target}
shift
FUZZ_IS_WRAPPING=1 RUSTC_WORKSPACE_WRAPPER=$PWD/tools/e2e/fuzz.sh \
    cargo build --locked --workspace --bin fuzz --features voxhall-fuzz/libfuzzer-sys

for target in "$@"; do
    corpus=$built/fuzz/$target length=1000
    mkdir -p "$corpus"
    case $target in
    text) cut -f1 crates/voxhall-text/testdata/spoken-forms.tsv docs/text.md | split -l 3 -a 3 - "$corpus/seed-" ;;
    onnx) cp crates/voxhall-models/testdata/small.onnx "$corpus" && length=200000 ;;
    wyoming) printf '{"type":"synthesize","data":{},"data_length":12,"payload_length":2}\n{"text":"a"}00' >"$corpus/seed" ;;
    esac
    FUZZ_TARGET=$target RAYON_NUM_THREADS=1 "$built/debug/fuzz" "$corpus" -max_total_time="$seconds" -max_len=$length \
        -timeout=30 -rss_limit_mb=4096 -artifact_prefix="$corpus-" -verbosity=0 -print_final_stats=1
done
