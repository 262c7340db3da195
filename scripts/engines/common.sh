# What the engines' set-ups share. Every mount below is made in the run's own mount namespace.

WORK=/run/engine            # gone with the namespace
TESTS=$STORE/tests          # the tests' workspaces, which a remote engine must not see
AS_USER=(env) MORE_TESTS=(tests/engines/disposable) STOP=true DAEMON_STORE=docker PODMAN=podman
# Runs an engine that has an empty folder where the workspaces are.
ELSEWHERE=(unshare --mount sh -c 'mount -t tmpfs remote "$0" && exec "$@"' "$TESTS")
# Runs an engine that sees the workspaces as a virtual machine does: through a share that caches
# attributes.
STALE=(unshare --mount --uts sh -c 'hostname vm &&
    bindfs -o attr_timeout=3600,entry_timeout=3600 "$0" "$0" && exec "$@"' "$TESTS")

. "$HERE/docker.sh"
. "$HERE/podman.sh"
. "$HERE/kubernetes.sh"
. "$HERE/newest.sh"

fail() {
    echo "scripts/engines/run: $*" >&2
    exit 1
}

debian_packages() {
    local missing=() package
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install \
        --no-install-recommends "${missing[@]}" >/dev/null
}

install_for() {
    debian_packages iproute2
    case $1 in docker* | gvisor) command -v dockerd >/dev/null || debian_packages docker.io ;; esac
    case $1 in
        docker-tls) debian_packages openssl ;;
        docker-ssh) debian_packages openssh-client openssh-server ;;
        docker-folding) debian_packages ntfs-3g ;;
        docker-stale) debian_packages bindfs ;;
        gvisor) debian_packages runsc ;;
        podman*) debian_packages podman runc uidmap ;;
        kubernetes) install_kubernetes ;;
    esac
    [[ $1 != *-new ]] || "install_${1//-/_}"
}

save_image() {
    local id
    id=$(docker image inspect --format '{{.Id}}' "$IMAGE") ||
        fail "Docker has no $IMAGE; run scripts/test --engines"
    [[ $id != "$(cat "$STORE/image.id" 2>/dev/null)" ]] || return 0
    docker save --output "$STORE/image.tar" "$IMAGE"
    chmod 644 "$STORE/image.tar"
    echo "$id" >"$STORE/image.id"
}

# load_image STORE_NAME COMMAND...: runs the command on the image's archive, unless that store has
# it already.
load_image() {
    cmp -s "$STORE/image.id" "$STORE/$1/image.id" && return
    "${@:2}" <"$STORE/image.tar" >/dev/null
    cp "$STORE/image.id" "$STORE/$1/image.id"
}

enter() {
    unset "${!DOCKER_@}" CONTAINER_HOST KUBECONFIG XDG_RUNTIME_DIR
    ip link set lo up
    mount -t tmpfs -o mode=755 run /run
    rm -rf "$TESTS"
    mkdir -p "$WORK" "$TESTS" "$STORE/logs"
}

# daemon LOG_NAME COMMAND...
daemon() {
    "${@:2}" >"$STORE/logs/$NAME.$1.log" 2>&1 &
}

wait_for() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.2
    done
}

# replace_file PATH: with standard input.
replace_file() {
    local copy
    copy=$(mktemp -p "$WORK")
    cat >"$copy"
    chmod 644 "$copy"
    mount --bind "$copy" "$1"
}

# Makes AS_USER run a command as uid 1001, who exists only here.
become_user() {
    local file folder layer
    (grep -v ':1001:' /etc/passwd && echo "tester:x:1001:1001::$WORK/home:/bin/sh") |
        replace_file /etc/passwd
    (grep -v ':1001:' /etc/group && echo tester:x:1001:) | replace_file /etc/group
    for file in /etc/subuid /etc/subgid; do
        [[ ! -e $file ]] || echo tester:200000:65536 | replace_file "$file"
    done
    # The project and its Python may lie in a folder that only root can enter.
    for folder in "$PWD" "$(command -v pytest)" "$STORE" \
        "$(realpath "$(dirname "$(command -v pytest)")/python")"; do
        while folder=$(dirname "$folder") && [[ $folder != / ]]; do
            [[ $(stat -c %A "$folder") == *[xt] ]] && continue
            layer=$(mktemp -d -p "$WORK")
            mkdir -m 755 "$layer/upper" "$layer/work"
            mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" \
                open "$folder"
        done
    done
    cd "$PWD"
    install -d -o 1001 -g 1001 "$WORK/home" /run/user/1001 "$TESTS"
    AS_USER=(setpriv --reuid 1001 --regid 1001 --clear-groups env "HOME=$WORK/home" USER=tester
        LOGNAME=tester XDG_RUNTIME_DIR=/run/user/1001)
}
