"""The command that shows the right container's log, from as much as is known of where the driver runs."""

from volgrow.diagnosis.drivers import Workload
from volgrow.diagnosis.wording import word
from volgrow.platforms.kubernetes.situation import PvcSituation

_TAIL = "--tail 100"
_RESIZER_CONTAINER = "csi-resizer"
_CONTROLLER_MANAGER = Workload(  # as kubeadm labels it
    namespace="kube-system", selector="component=kube-controller-manager", container="kube-controller-manager"
)


def controller_log(kubectl: str, situation: PvcSituation, *, of_resizer: bool) -> str:
    cluster, facts = situation.cluster, situation.driver_facts
    workload = facts and facts.controller
    if situation.faults and _is_from_an_in_tree_plugin(situation.faults[0].message):
        return _logs(kubectl, _CONTROLLER_MANAGER, _CONTROLLER_MANAGER.container)
    if cluster.resizer_pod:
        container = cluster.resizer_container if of_resizer else cluster.driver_container
        # Longhorn's resizer has a pod to itself.
        if container or of_resizer or not workload:
            namespace, name = map(word, cluster.resizer_pod)
            return (
                f"{kubectl} logs {name} -n {namespace} "
                f"{f'-c {word(container)}' if container else '--all-containers'} {_TAIL}"
            )
    if workload and not (of_resizer and facts and facts.node == workload):
        return _logs(kubectl, workload, _RESIZER_CONTAINER if of_resizer else workload.container)
    columns = "NAMESPACE:.metadata.namespace,POD:.metadata.name,CONTAINERS:.spec.containers[*].name"
    return f"{kubectl} get pods -A -o {word(f'custom-columns={columns}')} | grep resizer"


def _is_from_an_in_tree_plugin(error: str) -> bool:
    """Such a plugin runs in the controller manager, and no resizer takes part."""
    return error.partition(" of plugin ")[2].lstrip('\\"').startswith("kubernetes.io/")


def node_log(kubectl: str, situation: PvcSituation, node: str | None) -> str:
    facts = situation.driver_facts
    on_node = f" --field-selector {word(f'spec.nodeName={node}')}" if node else ""
    if facts and facts.node:
        return _logs(kubectl, facts.node, facts.node.container, on_node)
    return f"{kubectl} get pods -A{on_node}" if node else f"{kubectl} get daemonsets -A"


def _logs(kubectl: str, workload: Workload, container: str, on_node: str = "") -> str:
    if workload.namespace and not on_node:
        return f"{kubectl} logs -n {workload.namespace} -l {workload.selector} -c {container} {_TAIL}"
    # `kubectl logs` can select neither across namespaces nor by node.
    pods = (
        f"{kubectl} get pods -A -l {workload.selector}{on_node} --no-headers -o "
        "custom-columns=:.metadata.namespace,:.metadata.name"
    )
    return f"{pods} | xargs -r -L1 {kubectl} logs -c {container} {_TAIL} -n"
