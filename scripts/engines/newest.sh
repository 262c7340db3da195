# Newer engines than the distribution's, unpacked into the store. Both are used by an ordinary user.

# Debian unstable's daemon is static enough to run here; its runc is not, so the machine's is used.
install_docker_new() {
    local folder=$STORE/docker-new mirror apt
    [[ ! -e $folder/ready ]] || return 0
    echo "Fetching Docker from Debian unstable"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Label: Debian" |
        head -n 1)
    mkdir -p "$folder/lists/partial"
    echo "deb $mirror unstable main" >"$folder/sources.list"
    apt=(apt-get -qq -o "Dir::Etc::sourcelist=$folder/sources.list" -o Dir::Etc::sourceparts=-
        -o Dir::Cache::pkgcache=
        -o Dir::Cache::srcpkgcache= -o "Dir::State::lists=$folder/lists" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    (cd "$folder" && "${apt[@]}" download docker.io containerd)
    for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
    touch "$folder/ready"
}

start_docker_new() {
    PATH=$STORE/docker-new/usr/sbin:$STORE/docker-new/usr/bin:$PATH DAEMON_STORE=docker-new
    become_user
    # The image store of new installations.
    launch_dockerd here --group tester --feature containerd-snapshotter=true
}

install_podman_new() {
    [[ ! -x $STORE/podman-programs/bin/podman ]] || return 0
    command -v micromamba >/dev/null ||
        fail "this Podman is installed from conda-forge, which needs micromamba"
    echo "Fetching Podman from conda-forge"
    micromamba create -q -y -p "$STORE/podman-programs" -c conda-forge 'podman=5' ||
        fail "could not install Podman"
}

start_podman_new() {
    PATH=$PATH:$STORE/podman-programs/bin PODMAN=$STORE/podman-programs/bin/podman
    export PODMAN_IGNORE_CGROUPSV1_WARNING=1
    install -d -o 1001 "$STORE/podman-programs/etc/cni"  # where this build keeps a lock
    start_podman_rootless
}
