"""etcd, the API server and the controller manager, with the flags that let them run on one host with no nodes."""

from pathlib import Path

from gpugate.kube.api import Api, ApiError
from gpugate.sandbox.identity import Identity
from gpugate.sandbox.process import Process, flags
from gpugate.sandbox.programs import kubernetes_version, program
from gpugate.sandbox.workspace import LOOPBACK, Workspace

CONTROLLERS = "deployment,replicaset,statefulset,daemonset,job,garbagecollector,disruption"
# Fewer garbage collections while a Go program starts, for a little more memory.
THRIFT = {"GOGC": "300"}

# etcd takes a socket only in the form host:port, and makes a file of that name where it runs.
_ETCD_SOCKET = "clients:0"


async def etcd(workspace: Workspace) -> Process:
    """It has no authentication, so it listens on sockets in a private folder."""
    folder = workspace.folder / "etcd"
    folder.mkdir(0o700)
    clients, peers = f"unix://{_ETCD_SOCKET}", "unix://peers:0"
    options = flags(
        data_dir="data",
        listen_client_urls=clients,
        advertise_client_urls=clients,
        listen_peer_urls=peers,
        initial_advertise_peer_urls=peers,
        initial_cluster=f"default={peers}",
        enable_grpc_gateway="false",
        unsafe_no_fsync="true",
        # This etcd cannot be asked how far it is. Untold, the API server fails a watch that names no version.
        experimental_watch_progress_notify_interval="500ms",
        # Even a lone member waits out an election.
        heartbeat_interval=20,
        election_timeout=100,
    )
    return Process(
        workspace, "etcd", [await program("etcd"), *options], ready=(folder / _ETCD_SOCKET).exists, cwd=folder
    )


async def api_server(workspace: Workspace, identity: Identity, port: int, api: Api) -> Process:
    async def ready() -> bool:
        try:
            async with api.watch("/readyz", silence=5):  # Opened as a stream, since the answer is not JSON.
                return True
        except ApiError:
            return False

    options = flags(
        etcd_servers=f"unix://{workspace.folder}/etcd/{_ETCD_SOCKET}",
        bind_address=LOOPBACK,
        advertise_address=LOOPBACK,
        secure_port=port,
        tls_cert_file=identity.certificate,
        tls_private_key_file=identity.key,
        token_auth_file=identity.token_file,
        authorization_mode="RBAC",
        service_account_key_file=identity.key,
        service_account_signing_key_file=identity.key,
        service_account_issuer="https://kubernetes.default.svc",
        service_cluster_ip_range="10.96.0.0/24",
        endpoint_reconciler_type="none",
        allow_privileged="true",
        # Pods then need no service account, and a Node with no kubelet is schedulable as created.
        disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
    )
    if kubernetes_version().split(".")[1] == "30":  # Later versions issue node-bound tokens by default.
        options += flags(feature_gates="ServiceAccountTokenNodeBinding=true")
    return Process(workspace, "kube-apiserver", [await program("kube-apiserver"), *options], ready=ready, env=THRIFT)


async def controller_manager(workspace: Workspace, kubeconfig: Path) -> Process:
    options = flags(kubeconfig=kubeconfig, leader_elect="false", secure_port=0, controllers=CONTROLLERS)
    return Process(
        workspace, "kube-controller-manager", [await program("kube-controller-manager"), *options], env=THRIFT
    )
