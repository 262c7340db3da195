# The engine that is there, or else a private Docker daemon. Needs BIN, a virtual environment's commands.

DAEMON_DATA=$CACHE/docker
# Short, as the path of a socket must be.
DAEMON=/run/acp-sandbox-$(printf %s "$CACHE" | cksum | cut -d ' ' -f 1)

ensure_engine() {
    local found
    if [[ ${DOCKER_HOST:-} != "unix://$DAEMON/docker.sock" ]]; then
        if found=$("$BIN/python" "$ROOT/scripts/lib/find_engine.py"); then
            [[ $found != unix://* ]] || export DOCKER_HOST=$found
            return
        fi
        [[ -z ${DOCKER_HOST:-}${DOCKER_CONTEXT:-} ]] || fail "$found"
        can_install || fail "$found" "To get an engine, install Docker (docs.docker.com/get-docker) or Podman." \
            "As root on Debian or Ubuntu, this script would install and start one."
        say "No container engine is running, so this uses a private Docker daemon, with its data in $DAEMON_DATA"
    fi
    use_private_daemon
}

# Each script that uses the daemon shares a lock, and the last to end stops it.
use_private_daemon() {
    export DOCKER_HOST=unix://$DAEMON/docker.sock
    mkdir -p "$DAEMON" "$DAEMON_DATA"
    exec 8>"$DAEMON/users"
    flock --shared 8
    trap release_daemon EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    (
        flock 9
        start_daemon
    ) 9>"$DAEMON/starting" 8>&-
}

release_daemon() {
    if [[ ! -e $DAEMON/keep ]] && flock --nonblock --exclusive 8; then stop_daemon; fi
}

# process_in PID_FILE: its pid if that is still a process of our daemon, since a pid can be reused.
process_in() {
    local pid
    pid=$(cat "$1" 2>/dev/null) && grep -qsF "$DAEMON/" "/proc/$pid/cmdline" && echo "$pid"
}

end_process_in() {
    local pid deadline=$((SECONDS + 30))
    pid=$(process_in "$1") || return 0
    kill "$pid" || true
    while process_in "$1" >/dev/null; do
        ((SECONDS < deadline)) || kill -KILL "$pid" || true
        sleep 0.1
    done
}

stop_daemon() {
    end_process_in "$DAEMON/docker.pid"
    end_process_in "$DAEMON/exec/containerd/containerd.pid"
    rm -f "$DAEMON"/{docker.pid,docker.sock,keep} "$DAEMON"/exec/containerd/containerd{.pid,.sock,.sock.ttrpc,-debug.sock}
    umount "$DAEMON_DATA" "$DAEMON/exec/netns/default" 2>/dev/null || true  # mounts that dockerd leaves behind
}

daemon_answers() {
    [[ -S $DAEMON/docker.sock ]] && "$BIN/python" "$ROOT/scripts/lib/find_engine.py" >/dev/null
}

start_daemon() {
    local deadline pid
    # One that runs is never replaced, even if it is slow to answer: another script may be using it.
    if ! pid=$(process_in "$DAEMON/docker.pid"); then
        stop_daemon  # or rather, what a killed one left
        command -v dockerd >/dev/null || install_docker
        launch_daemon
        pid=$!
    fi
    deadline=$((SECONDS + 120))
    until daemon_answers; do
        if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
            fail "$(tail -n 5 "$CACHE/dockerd.log")" "dockerd does not answer. Its whole log is $CACHE/dockerd.log."
        fi
        sleep 0.2
    done
}

launch_daemon() {
    echo '{}' >"$DAEMON/daemon.json"
    # These options keep it from adding a bridge, firewall rules or forwarding to the machine.
    setsid dockerd --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
        --config-file "$DAEMON/daemon.json" --data-root "$DAEMON_DATA" --exec-root "$DAEMON/exec" \
        --pidfile "$DAEMON/docker.pid" --host "$DOCKER_HOST" </dev/null >"$CACHE/dockerd.log" 2>&1 7>&- 9>&- &
}

# The package would start the system's daemon, now and at every boot, and that one does change the networking.
install_docker() (
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod 755 /usr/sbin/policy-rc.d
    fi
    install_packages docker.io
    [[ ! -d /run/systemd/system ]] || systemctl --quiet disable docker.service docker.socket
)

# ensure_images AGENT...
ensure_images() (
    # Two scripts at once would make their base images in the same folder.
    exec 5>"$CACHE/images.lock"
    flock 5
    missing=$(prepare_images missing "$@")
    if [[ $missing == *debian* ]]; then make_debian_archive; fi
    if [[ $missing == *node* ]]; then make_runtime_archive node nodejs=24; fi
    if [[ $missing == *python* ]]; then make_runtime_archive python python=3.12 pip; fi
    prepare_images build "$@"
)

prepare_images() {
    "$BIN/python" "$ROOT/scripts/lib/prepare_images.py" "$CACHE" "$@"
}

make_debian_archive() {
    local rootfs=$CACHE/rootfs release mirror components=main
    [[ ! -e $CACHE/debian.tar ]] || return 0
    can_install || fail "No image registry can be reached, and making a base image needs root on Debian or Ubuntu."
    install_packages debootstrap
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --format '$(ORIGIN) $(REPO_URI)' "Release: $release" "Component: main" |
        awk '/^(Debian|Ubuntu) / && !found++ {print $2}')
    [[ -n $mirror ]] || fail "No image registry can be reached, and apt's sources name no mirror of $release."
    ! grep -qx ID=ubuntu /etc/os-release || components=main,universe
    say "Making a base image with debootstrap. This takes a minute or two, once."
    rm -rf --one-file-system "$rootfs"
    # In a mount namespace, so that an interrupted run leaves nothing mounted.
    unshare --mount debootstrap --variant=minbase --components=$components "$release" "$rootfs" "$mirror" \
        >"$CACHE/debootstrap.log" 2>&1 || fail "$(tail -n 5 "$CACHE/debootstrap.log")" "debootstrap failed."
    rm -f "$rootfs"/var/cache/apt/archives/*.deb "$rootfs"/var/lib/apt/lists/*_*
    tar -C "$rootfs" -cf "$CACHE/debian.tar.part" .
    mv "$CACHE/debian.tar.part" "$CACHE/debian.tar"
    rm -rf --one-file-system "$rootfs"
}

# make_runtime_archive NAME PACKAGE...
make_runtime_archive() {
    [[ ! -e $CACHE/$1.tar ]] || return 0
    say "Fetching $2 from conda-forge"
    conda_forge "$CACHE/$1" "${@:2}" --relocate-prefix /usr/local
    tar -C "$CACHE/$1" --exclude ./include --exclude ./share --exclude ./conda-meta -cf "$CACHE/$1.tar.part" .
    mv "$CACHE/$1.tar.part" "$CACHE/$1.tar"
    rm -rf "$CACHE/node"
}

# conda_forge FOLDER PACKAGE...
conda_forge() {
    command -v micromamba >/dev/null || fail "Install micromamba, with which this script fetches $2."
    rm -rf "$1"
    micromamba create --quiet --yes --root-prefix "$CACHE/conda" --override-channels --channel conda-forge \
        --prefix "$@" >&2 </dev/null
}
