"""The placeholders of Kubernetes' remedies."""

import json
import re
import shlex

from volgrow.core.durations import format_age
from volgrow.core.sizes import format_exact, format_request
from volgrow.diagnosis.situation import Stage
from volgrow.diagnosis.wording import Wording, word
from volgrow.platforms.kubernetes.causes.log_commands import controller_log, node_log
from volgrow.platforms.kubernetes.objects import STORAGE_RESIZER
from volgrow.platforms.kubernetes.situation import PvcSituation

# Stands for a name or size that a pasted text does not give. A command that would need it is never printed.
_UNKNOWN = "\0"


class PvcWording(Wording):
    _situation: PvcSituation

    def __init__(self, situation: PvcSituation) -> None:
        super().__init__(situation)
        self._cluster = situation.cluster

    def fill(self, template: str) -> str:
        text = super().fill(template)
        if _UNKNOWN not in text:
            return text
        lines: list[str] = []
        for line in text.splitlines():
            if not (line.startswith("  ") and _UNKNOWN in line):
                lines.append(line.replace(word(_UNKNOWN), "it"))
            elif lines and lines[-1].endswith(":"):
                named = re.match(r"  (volgrow \w+).*?( --offline| --finish)?(?: --image.*| -n .*)?$", line)
                lines[-1] = lines[-1][:-1].removesuffix(", for example") + (
                    f" (`{named[1]}{named[2] or ''}`)." if named else "."
                )
        return "\n".join([*lines, "With the cluster at hand, this gives the exact command:", f"  {self.find}"])

    @property
    def find(self) -> str:
        return self.explain if self._view.name else "volgrow explain pvc -A"

    @property
    def measure(self) -> str:
        if mounts := self._situation.mounts:
            return f"{self.kubectl} exec {word(mounts[0].name)} {self.in_namespace} -- df -h"
        return self.explain

    @property
    def _target(self) -> str:
        return self._view.target if self._view.name else _UNKNOWN

    def _resize(self, size_bytes: int | None, *flags: str) -> str:
        return super()._resize(size_bytes, *flags) if size_bytes else self._volgrow("resize", _UNKNOWN, *flags)

    @property
    def _is_in_drivers_words(self) -> bool:
        match = self._situation.match
        return match is None or match.is_in_drivers_words or self._situation.has_no_driver

    def _expand(self, template: str) -> str:
        """Fill in a class's parameter as the provisioner would have."""
        view = self._view
        values = {"pv.name": self._cluster.volume_name, "pvc.name": view.name, "pvc.namespace": view.namespace}
        return re.sub(r"\$\{([^}]*)\}", lambda found: values.get(found[1]) or found[0], template)

    @property
    def kubectl(self) -> str:
        return shlex.join(["kubectl", *self._view.command_flags])

    @property
    def name(self) -> str:
        return super().name if self._view.name else "the PVC"

    @property
    def in_namespace(self) -> str:
        return f"-n {self.namespace}" if self._view.namespace else ""

    @property
    def claim(self) -> str:
        return f"pvc {word(self._view.name or _UNKNOWN)} {self.in_namespace}".rstrip()

    @property
    def volume(self) -> str:
        return word(self._cluster.volume_name or _UNKNOWN)

    @property
    def storage_class(self) -> str:
        return word(self._cluster.class_name or _UNKNOWN)

    @property
    def attachment(self) -> str:
        return " ".join(word(name) for name, _ in self._cluster.attachments or ())

    @property
    def _node(self) -> str | None:
        nodes = [name for name, _ in self._cluster.unavailable_nodes] + [self._cluster.failing_node]
        return next(filter(None, nodes + [user.node for user in self._situation.mounts]), None)

    @property
    def node(self) -> str:
        return word(self._node or _UNKNOWN)

    @property
    def node_in_words(self) -> str:
        return self.node if self._node else "the pod's node"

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
        return f"It is then retried within {self.backoff}."

    @property
    def backoff(self) -> str:
        flag = self._cluster.longest_backoff
        return "five minutes" if flag is None else f"{format_age(flag)} (the resizer's --retry-interval-max)"

    @property
    def rebind(self) -> str:
        return self._volgrow("rebind")

    @property
    def offline(self) -> str:
        return self._resize(self._view.requested_bytes, "--offline")

    @property
    def finish(self) -> str:
        return self._resize(self._view.requested_bytes, "--finish", "--image", "busybox")

    @property
    def annotate_resizer(self) -> str:
        return f"{self.kubectl} annotate {self.claim} {word(f'{STORAGE_RESIZER}={self._view.driver or _UNKNOWN}')}"

    @property
    def a_little_more(self) -> str:
        is_known = self._view.requested_bytes or self._situation.stage is Stage.DONE
        return super().a_little_more if is_known else self._resize(None)

    @property
    def _smaller_size(self) -> int | None:
        return super()._smaller_size if self._view.requested_bytes else None

    def _migrate(self, *flags: str) -> str:
        size = ("--size", format_exact(self._view.requested_bytes)) if self._view.requested_bytes else ()
        command = self._volgrow("migrate", *size, *flags, "--image", "IMAGE")
        return f"It restarts the pods; for IMAGE give any image with a shell and rsync:\n  {command}"

    @property
    def move_to_larger(self) -> str:
        if not self._is_in_drivers_words:
            return (
                "Only the gRPC code says so. Before moving the data, confirm it in the driver's log:\n"
                f"  {self.driver_log}"
            )
        text = f"Unless a newer driver can, copy the data to a larger volume under the same name. {self._migrate()}"
        return text + self.or_withdraw

    @property
    def or_withdraw(self) -> str:
        view = self._view
        is_pending = (view.requested_bytes or 0) > (view.capacity_bytes or 0)
        if not is_pending or view.outcome_unknown or not self._is_in_drivers_words or self._cannot_lower:
            return ""
        return (
            f"\nOr withdraw the request, which recreates the PVC on its own PV and restarts its pods:\n  {self.rebind}"
        )

    @property
    def _cannot_lower(self) -> bool:
        """A resizer that can recover records the size that it tried."""
        view = self._view
        return view.allocated_bytes is None and bool(view.requested_bytes) and self._situation.match is not None

    @property
    def lower(self) -> str:
        if self._cannot_lower and not self._view.outcome_unknown:
            why = (
                "Lowering needs RecoverVolumeExpansionFailure, the default from Kubernetes 1.32, and the PVC shows "
                "no sign of it."
            )
            if not self._is_in_drivers_words:
                return (
                    f"{why} `volgrow rebind` withdraws a request but restarts the pods, so first confirm the cause "
                    f"in the driver's log:\n  {self.driver_log}"
                )
            first = (
                "So first withdraw the request, which recreates the PVC on its own PV and restarts its pods:\n"
                f"  {self.rebind}"
            )
            return f"{why} {first}\n{super().lower}"
        return super().lower

    @property
    def resize_statefulset(self) -> str:
        name = self._cluster.statefulset
        size = max(self._view.requested_bytes or 0, self._cluster.template_bytes or 0, *self._cluster.member_requests)
        which = ("--template", self._cluster.template_name) if self._cluster.template_name else ()
        return self._volgrow(
            "resize", format_exact(size) if size else _UNKNOWN, *which, target=f"sts/{name or _UNKNOWN}"
        )

    @property
    def clear_node_error(self) -> str:
        if self._cluster.has_node_error_condition:
            return f"To clear the condition:\n  {self.fix}"
        return "Only an event holds the error, and that will expire."

    @property
    def grow_detached(self) -> str:
        facts = self._situation.driver_facts
        if not self._is_in_drivers_words and not (facts and facts.expansion == "offline"):
            return (
                "The resizer says this of every FailedPrecondition, which may also mean a snapshot or a degraded "
                "volume. Before `volgrow resize --offline` stops any pod, find the driver's own error:\n"
                f"  {self.driver_log}"
            )
        if self._view.users is not None and not self._situation.mounts:
            return (
                f"No pod uses it now. If it has not grown within {self.backoff}, the disk is still attached to a node, "
                f"or the error has another reason:\n  {self.watch}"
            )
        pods = f" ({self.users})" if self._view.users else ""
        return (
            "Deleting a pod is not enough, and scaling a StatefulSet can delete its data. This holds the pods"
            f"{pods} back while the disk grows, and asks first:\n  {self.offline}"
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
            if self._cluster.class_expand_secret is None:
                return (
                    "The PV needs a spec.csi.controllerExpandSecretRef, which may be added later: a class's secrets "
                    "are "
                    "copied only at creation. It is usually the Secret that the class names for provisioning:\n"
                    f"  {self.kubectl} get storageclass {self.storage_class} -o yaml"
                )
            namespace, name = self._cluster.class_expand_secret
            reference = {"namespace": self._expand(namespace), "name": self._expand(name)}
            patch = json.dumps({"spec": {"csi": {"controllerExpandSecretRef": reference}}}, separators=(",", ":"))
            return (
                "The volume names no secret, since a class's secrets are copied only at creation. Add the one that "
                f"the driver expects:\n  {self.kubectl} patch pv {self.volume} -p {shlex.quote(patch)}"
            )
        namespace, name = map(word, self._cluster.expand_secret)
        return (
            f"The volume's reference cannot be changed, so create the Secret {name} in namespace {namespace}, with the "
            f"keys that the driver expects, and let the resizer read it. {self.then_retry}"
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
                "A PVC's class cannot be changed in place. `volgrow rebind --class` recreates it on the same PV under "
                "a "
                "class that allows expansion, and `volgrow migrate --class` copies it to a new volume. To choose one:\n"
                f"  {self.kubectl} get storageclass"
            )
        return (
            f"Create a StorageClass named {self.storage_class} again, with provisioner {self.driver} and "
            "allowVolumeExpansion: true."
        )

    @property
    def driver_log(self) -> str:
        if self._situation.stage is Stage.NODE:
            return self.node_log
        return controller_log(self.kubectl, self._situation, of_resizer=False)

    @property
    def resizer_log(self) -> str:
        return controller_log(self.kubectl, self._situation, of_resizer=True)

    @property
    def node_log(self) -> str:
        return node_log(self.kubectl, self._situation, self._node)
