#!/bin/sh
# Proves and measures Voxhall on this machine's GPU, with no network and no weights: run.sh [RESULTS_FOLDER]
#
# It stops after ten minutes, and fails if anything failed or was left out. Set these to try less, or something else:
# VOXHALL_DEVICE, MODELS, STREAMS, ROUNDS, FRAMES, CPU_MODEL, CORES and TIME_LIMIT (in seconds). Orpheus takes VOXHALL_CODEC too.
set -u

voxhall=$(dirname "$0")/voxhall
results=${1:-results}
models=${MODELS:-qwen3-tts-1.7b-customvoice orpheus fish-speech-1.5 s2-pro}
rounds=${ROUNDS:-3}
# In ms, at the start of 28 takes by the real Qwen3-TTS.
real_silences=81,81,81,81,81,81,81,81,81,81,81,81,81,82,82,82,85,87,92,406,431,435,436,437,437,440,557,1187
time_limit=${TIME_LIMIT:-590}
deadline=$(($(date +%s) + time_limit))
failures=0
# A command that each step is run through.
pinning=
export VOXHALL_DEVICE="${VOXHALL_DEVICE:-cuda}" VOXHALL_LOG=warn HF_HUB_OFFLINE=1

mkdir -p "$results" && : >"$results/report.txt" || exit 1
say() { printf '%s\n' "$*" | tee -a "$results/report.txt"; }

# step TITLE ARGUMENT...
step() {
    say "== $1"
    shift
    started=$(date +%s)
    left=$((deadline - started))
    # One that hangs must leave time for the rest.
    left=$((left < time_limit / 3 ? left : time_limit / 3))
    if [ "$left" -le 0 ]; then
        output="No time was left." status=1
    else
        # shellcheck disable=SC2086
        output=$(timeout --kill-after 5 "$left" $pinning "$voxhall" "$@" --random-weights 2>&1)
        status=$?
    fi
    say "$output"
    say "It took $(($(date +%s) - started)) s."
    if [ "$status" != 0 ] || printf '%s' "$output" | grep -q 'first_failure\| failed on \|one by one\|does not overlap'; then
        say "FAILED, with status $status"
        failures=$((failures + 1))
    fi
}

# bench TITLE MODEL ARGUMENT...
bench() {
    title=$1 model=$2
    shift 2
    # About four seconds of speech.
    case $model in *qwen3*) frames=50 ;; *orpheus*) frames=47 ;; *) frames=86 ;; esac
    step "$title" bench --model "$model" --json --frames "${FRAMES:-$frames}" --max-streams 128 "$@"
}

# The processors that this process may use, with one thread of every core before the second of any.
processors() {
    lscpu --parse=CPU,CORE | awk -F, '!/^#/ { print seen[$2]++, $1 }' | sort -n -k1,1 -k2,2 | while read -r _ cpu; do
        if taskset --cpu-list "$cpu" true 2>/dev/null; then echo "$cpu"; fi
    done
}

version=$("$voxhall" --version 2>&1) || { say "$version"; say "The binary does not run on this machine."; exit 1; }
say "$version, on $(nproc) cores"
say "$(lscpu | grep 'Model name\|Thread(s) per core')"
say "$(nvidia-smi --query-gpu=name,memory.total,clocks.max.memory,driver_version --format=csv 2>&1)"

# Each of some numbers of streams, once for each round.
in_rounds() {
    for streams in $(echo "$1" | tr , ' '); do yes "$streams" | head -n "$rounds"; done | paste -s -d, -
}

for model in $models; do
    step "$model beside the CPU" check --against-cpu --model "$model"
    bench "$model in bf16" "$model" --precision bf16 --streams "$(in_rounds "${STREAMS:-1,16,128}")" --only streaming --seconds 3
    case $model in
    *qwen3*)
        bench "$model without graphs" "$model" --streams 1 --only throughput --seconds 1 --without-graphs
        for _ in $(seq "$rounds"); do
            bench "$model at 10 requests a second" "$model" --rate 10 --seconds 10
        done
        bench "$model at 10 requests a second, with real takes' silences" "$model" --rate 10 --seconds 10 \
            --opening-silence "$real_silences"
        ;;
    *orpheus*)
        bench "$model in int8, with 32 listeners" "$model" --precision int8 --streams "$(in_rounds 32)" --only listeners --seconds 9
        ;;
    esac
done

cpu_model=${CPU_MODEL:-qwen3-tts-0.6b-customvoice}
for cores in ${CORES-2 4 8 16}; do
    if [ "$cores" -gt "$(nproc)" ]; then
        say "== This machine does not have $cores cores to measure."
        continue
    fi
    pinning="taskset --cpu-list $(processors | head -n "$cores" | paste -s -d, -)"
    step "$cpu_model on $cores cores of the CPU ($pinning)" bench --model "$cpu_model" --json --device cpu \
        --frames "${FRAMES:-25}" --max-streams 16 --streams 1,16 --only throughput --seconds 2
done

say "== $failures steps failed. The report is $results/report.txt."
[ "$failures" = 0 ]
