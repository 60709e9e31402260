#!/bin/sh
# Installs whichever of the named requirements are missing: rust, espeak, ffmpeg, chromium, firefox, pulseaudio, ip, lint, node, python.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }

# install WHAT APT_PACKAGE BREW_PACKAGE
install() {
    if has apt-get; then
        echo "Installing $1: apt-get install $2"
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq || true
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
    elif has brew; then
        echo "Installing $1: brew install $3"
        brew install "$3"
    else
        echo "$1 is missing, and there is no apt or brew to install it with." >&2
        return 1
    fi
}

for requirement in "$@"; do
    case $requirement in
    rust)
        has cargo || { echo "Rust is missing. Install it from https://rustup.rs and run this again." >&2; exit 1; }
        { has cc && has c++; } || install "C and C++ compilers" build-essential gcc
        ;;
    espeak) has espeak-ng || install "eSpeak NG" espeak-ng espeak-ng ;;
    ffmpeg) has ffprobe || install "FFmpeg" ffmpeg ffmpeg ;;
    chromium) has chromium || install "Chromium" chromium chromium ;;
    firefox) has firefox-esr || has firefox || install "Firefox" firefox-esr firefox ;;
    pulseaudio) has pulseaudio || install "PulseAudio" pulseaudio pulseaudio ;;
    ip) has ip || install "iproute2" iproute2 iproute2mac ;;
    lint) { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 || rustup component add rustfmt clippy ;;
    node) has npm || install "Node.js" npm node ;;
    python) python3 -c 'import ensurepip, venv' 2>/dev/null || install "Python" python3-venv python ;;
    *) echo "Unknown requirement: $requirement" >&2; exit 2 ;;
    esac
done
