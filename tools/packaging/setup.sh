#!/bin/sh
# Installs what one of the targets in deploy/targets.mk needs: dist, dist-test, or fleet-test FOLDER.
set -eu

PATH=$PATH:/usr/sbin
has() { command -v "$1" >/dev/null 2>&1; }

# debian PROGRAM PACKAGE
debian() {
    has "$1" && return
    has apt-get || { echo "$1 is missing, and there is no apt to install it with." >&2; return 1; }
    echo "Installing $1: apt-get install $2"
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
}

case ${1:-} in
dist)
    debian python3 python3
    debian strip binutils
    if has apt-get; then debian dpkg-shlibdeps dpkg-dev; fi
    ;;
dist-test)
    debian fakeroot fakeroot
    debian lintian lintian
    debian systemd-analyze systemd
    debian deb-systemd-helper init-system-helpers
    ;;
fleet-test)
    if [ ! -e "$2/installed" ]; then
        has micromamba || {
            echo "micromamba is missing. Install it (https://mamba.readthedocs.io) and run this again." >&2
            exit 1
        }
        micromamba create --yes --quiet --prefix "$2" --override-channels --channel conda-forge \
            seaweedfs etcd kubernetes-server kubernetes-client kubernetes-helm
        touch "$2/installed"
    fi
    debian haproxy haproxy
    debian openssl openssl
    debian ss iproute2
    # In Debian 12, promtool comes with a Prometheus that would start listening, so it is only unpacked.
    if ! has promtool && [ ! -e "$2/bin/promtool" ]; then
        cd "$2"
        apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
        dpkg-deb --fsys-tarfile prom*.deb | tar -x -C bin --strip-components=3 ./usr/bin/promtool
        rm prom*.deb
    fi
    ;;
*) echo "Unknown target: ${1:-}" >&2; exit 2 ;;
esac
