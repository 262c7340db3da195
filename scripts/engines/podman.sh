# Podman, at the socket where it is usually found.

# launch_podman SOCKET [WRAPPER...]
launch_podman() {
    # runc, because crun refuses a machine with both versions of cgroups.
    # In a folder of the run's own, because conmon leaves a file named `oom` where it was started.
    local podman=("${AS_USER[@]}" env -C "$WORK" "$PODMAN" --root "$STORE/$NAME/data"
        --storage-driver overlay --runtime runc --cgroup-manager cgroupfs --events-backend file)
    "${AS_USER[@]}" mkdir -p "$(dirname "$1")"
    mount -t tmpfs locks /dev/shm
    mount --make-rshared /
    load_image "$NAME" "${podman[@]}" load --quiet
    # This ends the pause process of that load, so that every run starts the service alike.
    "${podman[@]}" system migrate
    # Podman hands its own proxy variables to containers, and the suite checks that they do not
    # reach the agent.
    ftp_proxy=http://engines-proxy.test daemon podman "${@:2}" "${podman[@]}" system service \
        --time 0 "unix://$1"
    wait_for test -S "$1"
}

start_podman() {
    mkdir -p "$STORE/$NAME"
    mount -t tmpfs cache /var/lib
    launch_podman /run/podman/podman.sock "$@"
}

start_podman_elsewhere() {
    start_podman "${ELSEWHERE[@]}"
}

start_podman_rootless() {
    become_user
    install -d -o 1001 -g 1001 "$STORE/$NAME"
    launch_podman /run/user/1001/podman/podman.sock
}
