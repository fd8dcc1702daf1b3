# shellcheck shell=bash
# For the set-up scripts to source.

# Installs these Debian packages. With none, it does nothing.
apt_install() {
    [ $# -gt 0 ] || return 0
    command -v apt-get >/dev/null || {
        echo "install your system's equivalents of these Debian packages first: $*" >&2
        return 1
    }
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq >&2
    # A new machine often installs its updates in the background, and holds the lock meanwhile.
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -o DPkg::Lock::Timeout=300 -y -qq --no-install-recommends "$@" >&2
}
