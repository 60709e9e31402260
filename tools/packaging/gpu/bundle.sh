#!/bin/sh
# Builds an archive that proves and measures the CUDA path on another machine: bundle.sh TARGET_FOLDER ARCHITECTURE
# No GPU is needed here. Without CUDA 13.0's nvcc on the PATH, conda-forge's is installed in the target folder.
set -eu

target=$(mkdir -p "$1" && cd "$1" && pwd)
export CUDA_COMPUTE_CAP="${2#sm_}"
most_bytes=50000000

if ! nvcc --version 2>/dev/null | grep -q 'release 13\.0'; then
    prefix=$target/cuda
    if [ ! -e "$prefix/installed" ]; then
        command -v micromamba >/dev/null || {
            echo "Install CUDA 13.0's toolkit, or micromamba (https://mamba.readthedocs.io), and run this again." >&2
            exit 1
        }
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
            cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-dev_linux-64 cuda-nvvm-tools cuda-nvvm-impl cuda-cudart-dev \
            cuda-cudart-static cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev
        touch "$prefix/installed"
    fi
    export PATH="$prefix/bin:$prefix/nvvm/bin:$PATH" CUDA_HOME="$prefix/targets/x86_64-linux"
    export CUDA_ROOT="$CUDA_HOME" LIBRARY_PATH="$CUDA_HOME/lib:$CUDA_HOME/lib/stubs"
fi

cargo build --release --locked --features cuda
# In the release profile, so that candle's kernels are not compiled again.
cargo clippy --release --locked --features cuda --all-targets -- -D warnings

name=voxhall-gpu-sm_$CUDA_COMPUTE_CAP
folder=$target/dist/$name
rm -rf "$folder"
mkdir -p "$folder"
strip -o "$folder/voxhall" "$target/release/voxhall"
cp tools/packaging/gpu/run.sh LICENSE-* "$folder"
python3 -m tools.packaging.licences --features cuda >"$folder/THIRD-PARTY-LICENSES"
tar --create --gzip --file "$folder.tar.gz" --directory "$target/dist" "$name"
bytes=$(wc -c <"$folder.tar.gz")
[ "$bytes" -lt "$most_bytes" ] || { echo "The archive has $bytes bytes, and the limit is $most_bytes." >&2; exit 1; }
echo "$folder.tar.gz has $bytes bytes. On a machine with a GPU: tar xf $name.tar.gz && $name/run.sh"
