# Docker, near and far, and gVisor.

# launch_dockerd here|elsewhere|stale [OPTION...].
launch_dockerd() {
    local apart=()
    case $1 in
        elsewhere) apart=("${ELSEWHERE[@]}") ;;
        stale) apart=("${STALE[@]}") ;;
    esac
    # Without --network=none, runsc takes a network namespace with only loopback for the host's and
    # gives up.
    echo '{"runtimes": {"runsc": {"path": "/usr/bin/runsc",
        "runtimeArgs": ["--network=none"]}}}' >"$WORK/daemon.json"
    daemon dockerd keep_up "${apart[@]}" dockerd --config-file "$WORK/daemon.json" \
        --data-root "$STORE/$DAEMON_STORE/data" --bridge=none --iptables=false --ip-forward=false \
        --host unix:///run/docker.sock "${@:2}"
    DOCKERD=$! STOP=stop_dockerd
    wait_for docker info
    load_image "$DAEMON_STORE" docker load
}

# Tests kill the daemon. It comes back once they remove the file `down`.
keep_up() {
    until "$@"; do
        while [[ -e $WORK/down ]]; do sleep 0.1; done
        sleep 0.5
    done
}

stop_dockerd() {
    kill "$(cat /run/docker.pid)"
    wait "$DOCKERD" || true
}

start_docker() {
    launch_dockerd here
    MORE_TESTS+=(tests/engines/outages)
}

start_docker_user() {
    become_user
    launch_dockerd here --group tester
}

# What a job sees that runs in a container with the host's socket mounted, or a Mac with an unshared
# folder.
start_docker_elsewhere() {
    launch_dockerd elsewhere
}

# The workspaces and our state are on a file system that ignores case, as on a Mac or a Windows
# drive under WSL.
start_docker_folding() {
    truncate --size 512M "$WORK/disk"
    mkntfs --force --fast --quiet "$WORK/disk" 2>"$STORE/logs/$NAME.mkntfs.log"
    lowntfs-3g -o ignore_case,allow_other,permissions "$WORK/disk" "$TESTS"
    launch_dockerd here
    MORE_TESTS=()
}

start_docker_stale() {
    launch_dockerd stale
    MORE_TESTS=()
}

start_docker_tls() {
    local tls=$WORK/tls
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    local signed=(-CA "$tls/ca.pem" -CAkey "$tls/ca.key" -addext basicConstraints=CA:FALSE)
    mkdir "$tls"
    {
        "${new[@]}" -subj /CN=ca -keyout "$tls/ca.key" -out "$tls/ca.pem" \
            -addext keyUsage=keyCertSign
        "${new[@]}" -subj /CN=client -keyout "$tls/key.pem" -out "$tls/cert.pem" "${signed[@]}"
        "${new[@]}" -subj /CN=server -keyout "$tls/server.key" -out "$tls/server.pem" \
            "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
    } 2>"$STORE/logs/$NAME.openssl.log"
    launch_dockerd elsewhere --host tcp://127.0.0.1:2376 --tlsverify --tlscacert "$tls/ca.pem" \
        --tlscert "$tls/server.pem" --tlskey "$tls/server.key"
    export DOCKER_HOST=tcp://127.0.0.1:2376 DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH=$tls
}

start_docker_ssh() {
    launch_dockerd elsewhere
    mkdir /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f "$WORK/host"
    ssh-keygen -q -t ed25519 -N '' -f "$WORK/client"
    daemon sshd /usr/sbin/sshd -D -e -f /dev/null -h "$WORK/host" -o ListenAddress=127.0.0.1:2222 \
        -o "AuthorizedKeysFile=$WORK/client.pub" -o PermitUserRC=no -o UsePAM=yes -o MaxStartups=100
    echo "[127.0.0.1]:2222 $(cat "$WORK/host.pub")" >"$WORK/known_hosts"
    printf '%s\n' 'Host engine.test' 'HostName 127.0.0.1' 'Port 2222' 'IdentitiesOnly yes' \
        "IdentityFile $WORK/client" "UserKnownHostsFile $WORK/known_hosts" |
            replace_file /etc/ssh/ssh_config
    wait_for ssh -o BatchMode=yes engine.test true
    export DOCKER_HOST=ssh://root@engine.test
}

start_gvisor() {
    launch_dockerd here
}
