"""The placeholders of Kubernetes' remedies."""

import json
import re
import shlex

from volgrow.core.sizes import format_exact, format_request
from volgrow.diagnosis.situation import Stage
from volgrow.diagnosis.wording import Wording
from volgrow.platforms.kubernetes.situation import PvcSituation


class PvcWording(Wording):
    def __init__(self, situation: PvcSituation) -> None:
        super().__init__(situation)
        self._cluster = situation.cluster

    def _expand(self, template: str) -> str:
        """Fill in a class's parameter as the provisioner would have."""
        view = self._view
        values = {"pv.name": self._cluster.volume_name, "pvc.name": view.name, "pvc.namespace": view.namespace}
        return re.sub(r"\$\{([^}]*)\}", lambda found: values.get(found[1]) or found[0], template)

    @property
    def kubectl(self) -> str:
        return shlex.join(["kubectl", *self._view.command_flags])

    @property
    def claim(self) -> str:
        return f"pvc {self.name} -n {self.namespace}"

    @property
    def volume(self) -> str:
        return shlex.quote(self._cluster.volume_name or "VOLUME")

    @property
    def storage_class(self) -> str:
        return shlex.quote(self._cluster.class_name or "CLASS")

    @property
    def node(self) -> str:
        nodes = [name for name, _ in self._cluster.unavailable_nodes]
        nodes += [user.node for user in self._situation.mounts if user.node]
        return shlex.quote(nodes[0] if nodes else "NODE")

    @property
    def last_log(self) -> str:
        crash = self._cluster.crashes[0]
        previous = " --previous" if crash.has_restarted else ""
        return f"{self.kubectl} logs {shlex.join([crash.pod, '-c', crash.container])} -n {self.namespace}{previous}"

    @property
    def request_quantity(self) -> str:
        return format_request(self._view.requested_bytes or 0)

    @property
    def fix(self) -> str:
        return self._volgrow("explain", "--fix")

    @property
    def then_retry(self) -> str:
        return "It is then retried within five minutes."

    @property
    def lower(self) -> str:
        if self._view.allocated_bytes is None and self._situation.faults:
            return f"{super().lower}\nLowering needs RecoverVolumeExpansionFailure, on by default from Kubernetes 1.32."
        return super().lower

    @property
    def resize_statefulset(self) -> str:
        name = self._cluster.statefulset
        size = max(self._view.requested_bytes or 0, self._cluster.template_bytes or 0, *self._cluster.member_requests)
        which = ("--template", self._cluster.template_name) if self._cluster.template_name else ()
        return self._volgrow("resize", format_exact(size) if size else "SIZE", *which, target=f"sts/{name or 'NAME'}")

    @property
    def clear_node_error(self) -> str:
        if self._cluster.has_node_error_condition:
            return f"To clear the condition:\n  {self.fix}"
        return "Only an event holds the error, and that will expire."

    @property
    def release_disk(self) -> str:
        if self._view.users == ():
            return (
                "No pod uses it now. If five more minutes do not help, the disk is still attached to a node, or the "
                "error has another reason."
            )
        return (
            f"Scale down the workload behind its pods ({self.users}); deleting a pod is not enough, since its "
            "replacement attaches the disk again."
        )

    @property
    def resume_procedure(self) -> str:
        if not (self._cluster.procedure and self._cluster.procedure.command):
            return ""
        verb, target, *arguments = self._cluster.procedure.command
        return f"Carry on with it:\n  {self._volgrow(verb, *arguments, target=target)}\n"

    @property
    def abort_procedure(self) -> str:
        return self._volgrow("abort")

    @property
    def saved_copy(self) -> str:
        return f"configmap {shlex.quote(self._cluster.saved_copy or 'NAME')} -n {self.namespace}"

    @property
    def supply_expand_secret(self) -> str:
        if self._cluster.expand_secret is None:
            namespace, name = self._cluster.class_expand_secret or ("NAMESPACE", "NAME")
            reference = {"namespace": self._expand(namespace), "name": self._expand(name)}
            patch = json.dumps({"spec": {"csi": {"controllerExpandSecretRef": reference}}}, separators=(",", ":"))
            return (
                "The volume names no secret, since a class's secrets are copied only at creation. Add the one that "
                f"the driver expects:\n  {self.kubectl} patch pv {self.volume} -p {shlex.quote(patch)}"
            )
        namespace, name = map(shlex.quote, self._cluster.expand_secret)
        return (
            "The volume's reference cannot be changed, so create the Secret that it names, and let the resizer read it:"
            f"\n  {self.kubectl} create secret generic {name} -n {namespace} --from-env-file FILE"
        )

    @property
    def retain(self) -> str:
        return f"""{self.kubectl} patch pv {self.volume} -p '{{"spec":{{"persistentVolumeReclaimPolicy":"Retain"}}}}'"""

    @property
    def get_bound(self) -> str:
        if self._cluster.phase != "Lost":
            return "Wait until it is bound; with WaitForFirstConsumer that takes a pod."
        return (
            f"Waiting does not help: the PersistentVolume {self.volume} is gone, or belongs to another claim. Keep any "
            "pod that has it mounted running, and look for the disk in the backend."
        )

    @property
    def supply_class(self) -> str:
        if not self._cluster.class_name:
            return (
                "A claim's class cannot be changed, so copy the data to a larger claim, or rebind the volume to a new "
                "claim that has a class. Before any rebinding, protect the data:\n"
                f"  {self.retain}"
            )
        return (
            f"Create a StorageClass named {self.storage_class} again, with provisioner {self.driver} and "
            "allowVolumeExpansion: true."
        )

    @property
    def driver_log(self) -> str:
        if self._situation.stage is Stage.NODE:
            return f"{self.kubectl} get pods -A --field-selector spec.nodeName={self.node}"
        if self._cluster.resizer_pod is None:
            return f"{self.kubectl} get leases -A | grep external-resizer"
        namespace, name = map(shlex.quote, self._cluster.resizer_pod)
        return f"{self.kubectl} logs {name} -n {namespace} --all-containers --tail 100"
