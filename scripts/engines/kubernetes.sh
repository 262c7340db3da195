# A real cluster of one node. The tests use it with the shipped manifests' rights and no more.

NODE=192.0.2.1
PAUSE=localhost/acp-sandbox-test:pause

install_kubernetes() {
    debian_packages containerd containernetworking-plugins busybox-static openssl
    if [[ ! -x $STORE/programs/bin/kubelet ]]; then
        command -v micromamba >/dev/null ||
            fail "Kubernetes is installed from conda-forge, which needs micromamba"
        echo "Installing Kubernetes"
        micromamba create -q -y -p "$STORE/programs" -c conda-forge 'kubernetes-server=1.34' \
            'kubernetes-node=1.34' \
            'kubernetes-client=1.34' etcd || fail "could not install Kubernetes from conda-forge"
    fi
    # The image that holds a pod's namespaces, and one without Python.
    if [[ ! -e $STORE/pause.tar ]]; then
        tar -C / --dereference -c bin/busybox |
            docker import --change 'ENTRYPOINT ["/bin/busybox", "sleep", "2147483647"]' - \
                "$PAUSE" >/dev/null
        docker save --output "$STORE/pause.tar" "$PAUSE"
        docker rmi "$PAUSE" >/dev/null
    fi
}

# The kubelet sets kernel parameters and writes to fixed folders. It gets stand-ins for both.
shield_machine_from_kubelet() {
    local folder setting
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    for folder in /var/lib /var/log /usr/libexec; do mount -t tmpfs kubelet "$folder"; done
    for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" | replace_file "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
}

# write_kubeconfig FILE TOKEN NAMESPACE
write_kubeconfig() {
    cat >"$1" <<EOF
apiVersion: v1
kind: Config
current-context: test
clusters:
- name: test
  cluster: {server: "https://$NODE:6443", certificate-authority: $WORK/certs/apiserver.crt}
users: [{name: test, user: {token: "$2"}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: $3}}]
EOF
}

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,1,system:masters" >"$WORK/tokens.csv"
    write_kubeconfig "$KUBECONFIG" "$token" default
    openssl genrsa -out "$WORK/accounts.key" 2048 2>/dev/null
    daemon etcd etcd --data-dir "$WORK/etcd"
    daemon apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir="$WORK/certs" \
        --advertise-address=$NODE --service-cluster-ip-range=203.0.113.0/24 \
        --service-account-issuer=test \
        --service-account-key-file="$WORK/accounts.key" \
        --service-account-signing-key-file="$WORK/accounts.key" \
        --token-auth-file="$WORK/tokens.csv" --authorization-mode=RBAC --allow-privileged \
        --disable-admission-plugins=TaintNodesByCondition \
        --kubelet-preferred-address-types=InternalIP
    wait_for kubectl get --raw /readyz
    daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0
    daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
        --secure-port=0 \
        --controllers=resourcequota,serviceaccount,root-ca-cert-publisher \
        --root-ca-file="$WORK/certs/apiserver.crt"
}

start_containerd() {
    mkdir -p "$WORK/cni" "$STORE/kubernetes"
    cat >"$WORK/cni/pods.conflist" <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
    cat >"$WORK/containerd.toml" <<EOF
version = 2
root = "$STORE/kubernetes/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$WORK/cni"}
EOF
    daemon containerd containerd --config "$WORK/containerd.toml"
    wait_for ctr version
    ctr --namespace k8s.io images import "$STORE/pause.tar" >/dev/null
    load_image kubernetes ctr --namespace k8s.io images import -
}

start_kubelet() {
    cat >"$WORK/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
# This feature crashes a kubelet that keeps no cgroup for each pod.
featureGates: {InPlacePodVerticalScaling: false}
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
EOF
    rm -rf "$STORE/kubernetes/kubelet"
    daemon kubelet kubelet --config "$WORK/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
        --cert-dir "$WORK/kubelet" \
        --root-dir "$STORE/kubernetes/kubelet" --hostname-override node --node-ip $NODE
    wait_for kubectl wait --for condition=Ready node/node --timeout 5s
}

start_kubernetes() {
    export PATH=$PATH:$STORE/programs/bin KUBECONFIG=$WORK/admin.yaml KUBECACHEDIR=$WORK/cache
    ip address add $NODE/32 dev lo
    shield_machine_from_kubelet
    start_containerd
    start_control_plane
    start_kubelet
    kubectl apply -f deploy/kubernetes/sandboxes.yaml -f deploy/kubernetes/weaker-isolation.yaml \
        >/dev/null
    wait_for kubectl --namespace acp-sandbox get serviceaccount default
    write_kubeconfig "$WORK/owner.yaml" \
        "$(kubectl --namespace acp-sandbox create token owner)" acp-sandbox
    export ACP_SANDBOX_TEST_ADMIN=$KUBECONFIG ACP_SANDBOX_TEST_NODE=$NODE
    export KUBECONFIG=$WORK/owner.yaml
    MORE_TESTS=(tests/engines/cluster) STOP=stop_kubernetes
}

# So that no pod's cgroup or record outlasts the run.
stop_kubernetes() {
    local deadline=$((SECONDS + 30))
    kubectl --kubeconfig "$ACP_SANDBOX_TEST_ADMIN" delete pods --all --all-namespaces >/dev/null
    while [[ $(ctr --namespace k8s.io tasks list --quiet) ]] && ((SECONDS < deadline)); do
        sleep 0.5
    done
}
