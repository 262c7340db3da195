# What every script starts with. Sourced; written for the bash 3.2 of macOS too.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=${ACP_SANDBOX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/acp-sandbox}
mkdir -p "$CACHE"
CACHE=$(cd "$CACHE" && pwd -P)
PATH=$PATH:/usr/sbin:/sbin

say() {
    echo "==> $*" >&2
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

can_install() {
    ((EUID == 0)) && command -v apt-get >/dev/null
}

# need COMMAND PACKAGE: installs the package if the command is missing.
need() {
    command -v "$1" >/dev/null || install_packages "$2"
}

install_packages() {
    can_install || fail "Install this first (the name is Debian's): $*"
    say "Installing $*"
    apt-get -qq -o Acquire::Retries=3 update || say "Some package lists are out of date."
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=600 \
        install --no-install-recommends "$@" >/dev/null </dev/null
}

. "$ROOT/scripts/lib/python.sh"
. "$ROOT/scripts/lib/engine.sh"
