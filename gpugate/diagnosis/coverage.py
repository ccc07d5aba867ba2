"""GPU nodes that no daemon looks after. They are not gated, the extender refuses them, and a start-up taint stays."""

from collections.abc import Iterator

from gpugate import names
from gpugate.capacity.node import NodeFacts
from gpugate.diagnosis.cluster import Cluster
from gpugate.diagnosis.findings import Finding
from gpugate.diagnosis.hardware import is_gpu_node
from gpugate.diagnosis.tolerations import daemon_sets
from gpugate.diagnosis.wording import counted, some


def gated_nodes(cluster: Cluster) -> list[NodeFacts]:
    nodes, keys = cluster.index.nodes.rows.values(), cluster.index.taints
    return sorted((node for node in nodes if is_gpu_node(node, keys) and not node.exempt), key=lambda node: node.name)


def is_installed(cluster: Cluster) -> bool:
    """Or expected: a node that carries the start-up taint is waiting for it."""
    keys = cluster.index.taints
    marked = any(names.REPORT in node.annotations or node.has_taint(*keys.all) for node in gated_nodes(cluster))
    return marked or any(each.is_ours for each in daemon_sets(cluster))


def nodes_without_daemon(cluster: Cluster) -> Iterator[Finding]:
    ours = [each for each in daemon_sets(cluster) if each.is_ours]
    unselected, silent = [], []
    for node in gated_nodes(cluster) if is_installed(cluster) else ():
        selecting = [each for each in ours if each.belongs_on(node, cluster.index.taints)]
        if not selecting and (ours or not node.current_report):
            unselected.append(node.name)
        elif not (node.current_report or any(each.dry_run for each in selecting)):
            silent.append(node.name)
    if unselected:
        label = f"kubectl label node --overwrite {' '.join(unselected)} {names.ENABLED}=true"
        fix = f"{label}; or, to leave a node alone, label it {names.EXEMPT}=true."
        yield _finding(unselected, "no gpugate-readiness DaemonSet runs on", fix if ours else "Install gpugate.")
    if silent:
        where = f"-n {ours[0].ref.namespace} --field-selector spec.nodeName={silent[0]}"
        yield _finding(silent, "the daemon has not reported on", f"Read its pod's log: kubectl get pods {where}")


def _finding(nodes: list[str], what: str, fix: str) -> Finding:
    subject = some([f"node/{name}" for name in nodes], 10)
    return Finding("NoDaemon", subject, f"{counted(len(nodes), 'GPU node')} that {what}.", fix, (), {"nodes": nodes})
