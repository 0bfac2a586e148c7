"""What a remedy's placeholders stand for: real names, quoted for a shell, and the sizes that are legal."""

import json
import re
import shlex

from volgrow.core.sizes import GIB, MAX_BYTES, MIB, format_exact, format_request, parse_size, round_up
from volgrow.core.targets import TargetKind, host_target
from volgrow.diagnosis.situation import Situation, Stage

# Only wordings whose figure has a unit, or is too large to be anything but bytes.
_MAXIMUM = re.compile(
    r"(?:exceeds maximum allowed(?: volume size)?|largest size that fits is) (\d{7,18}|\d{1,9}MiB|\d{1,6}[kKMGT]i?B)\b"
)


class Wording:
    """Each property is a placeholder. One that makes a command gives the whole command."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._view = situation.view
        self._cluster = situation.cluster

    def __getitem__(self, placeholder: str) -> str:
        return str(getattr(self, placeholder))

    def fill(self, template: str) -> str:
        return template.format_map(self).strip()

    def _volgrow(self, command: str, *arguments: str, target: str | None = None) -> str:
        view = self._view
        if target is None:
            target = host_target(view.name) if view.kind is TargetKind.HOST else view.target
        namespace = ["-n", view.target_namespace] if view.target_namespace else []
        return shlex.join(["volgrow", command, target, *arguments, *namespace, *view.command_flags])

    def _expand(self, template: str) -> str:
        """Fill in a class's parameter as the provisioner would have."""
        view = self._view
        values = {"pv.name": self._cluster.volume_name, "pvc.name": view.name, "pvc.namespace": view.namespace}
        return re.sub(r"\$\{([^}]*)\}", lambda found: values.get(found[1]) or found[0], template)

    def _resize(self, size_bytes: int | None) -> str:
        spec = ("--spec", "FILE") if self._view.kind is TargetKind.NOMAD else ()
        return self._volgrow("resize", format_exact(size_bytes) if size_bytes else "SIZE", *spec)

    @property
    def kubectl(self) -> str:
        return shlex.join(["kubectl", *self._view.command_flags])

    @property
    def namespace(self) -> str:
        return shlex.quote(self._view.namespace or "default")

    @property
    def name(self) -> str:
        return shlex.quote(self._view.name)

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
    def driver(self) -> str:
        return shlex.quote(self._view.driver or "DRIVER")

    @property
    def users(self) -> str:
        return ", ".join(user.name for user in self._view.users or ()) or "none is known"

    @property
    def node(self) -> str:
        nodes = [name for name, _ in self._cluster.unavailable_nodes]
        nodes += [user.node for user in self._situation.mounts if user.node]
        return shlex.quote(nodes[0] if nodes else "NODE")

    @property
    def capacity(self) -> str:
        return format_exact(self._view.capacity_bytes) if self._view.capacity_bytes else "its present size"

    @property
    def request_quantity(self) -> str:
        return format_request(self._view.requested_bytes or 0)

    @property
    def allocated(self) -> str:
        return format_exact(self._view.allocated_bytes) if self._view.allocated_bytes else "the earlier size"

    @property
    def watch(self) -> str:
        return self._volgrow("status", "--watch")

    @property
    def explain(self) -> str:
        return self._volgrow("explain")

    @property
    def fix(self) -> str:
        return self._volgrow("explain", "--fix")

    @property
    def mount(self) -> str:
        return self._volgrow("mount", "PATH")

    @property
    def mount_all(self) -> str:
        return self._volgrow("mount", target="--all")

    @property
    def unmount(self) -> str:
        return self._volgrow("unmount")

    @property
    def plugins(self) -> str:
        return self._volgrow("plugin", target="list")

    @property
    def again(self) -> str:
        """The command that repeats the present request."""
        return self.apply if self._situation.is_being_created else self._resize(self._view.requested_bytes)

    @property
    def apply(self) -> str:
        return self._volgrow("apply", target="FILE")

    @property
    def then_retry(self) -> str:
        if self._view.cluster is not None:
            return "It is then retried within five minutes."
        return f"Then ask again:\n  {self.again}"

    @property
    def a_little_more(self) -> str:
        view = self._view
        largest = max(view.requested_bytes or 0, view.volume_bytes or 0, view.capacity_bytes or 0)
        size, limit = round_up(largest + 1, GIB if largest >= GIB else 64 * MIB), view.limit_bytes
        return self._resize(min(size, limit) if limit and limit > largest else size)

    @property
    def up_to_backend(self) -> str:
        return self._resize(max(self._view.volume_bytes or 0, self._view.requested_bytes or 0))

    @property
    def any_size(self) -> str:
        return self._resize(None)

    @property
    def resize_statefulset(self) -> str:
        name = self._view.name if self._view.kind is TargetKind.STATEFULSET else self._cluster.statefulset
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
    def stop_lost_users(self) -> str:
        names = [shlex.quote(user.name) for user in self._view.lost_users] or ["ALLOCATION"]
        return "\n".join(f"  nomad alloc stop -namespace {self.namespace} {name}" for name in names)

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
        """The command that leads to the driver's own account."""
        if self._view.kind is TargetKind.NOMAD:
            return f"nomad plugin status -verbose {self.driver}"
        if self._view.kind is TargetKind.HOST:
            return self.plugins
        if self._situation.stage is Stage.NODE:
            return f"{self.kubectl} get pods -A --field-selector spec.nodeName={self.node}"
        if self._cluster.resizer_pod is None:
            return f"{self.kubectl} get leases -A | grep external-resizer"
        namespace, name = map(shlex.quote, self._cluster.resizer_pod)
        return f"{self.kubectl} logs {name} -n {namespace} --all-containers --tail 100"

    @property
    def lower(self) -> str:
        """How to ask for less, with the range that is legal."""
        view = self._view
        if self._situation.is_being_created:
            return f"Lower capacity_min in the volume's file, and apply it again:\n  {self.again}"
        floor, ceiling, size_range = self._size_range()
        example = min(2 * floor, ceiling) if floor else None
        if example is not None and example == (view.requested_bytes or 0) - 1:
            example = min(round_up((floor + ceiling) // 2, MIB), ceiling)
        lines = [f"Ask for a size {size_range}, for example:", f"  {self._resize(example)}"]
        if ceiling <= floor:
            lines = ["No larger size is possible within that limit."]
        if view.outcome_unknown:
            lines.append(f"That is served after the driver's final answer; until then {self.allocated} may be granted.")
        elif (
            view.kind is TargetKind.HOST and self._situation.stage is Stage.CONTROLLER and floor == view.capacity_bytes
        ):
            lines += ["Or withdraw the request:", f"  {self._resize(view.capacity_bytes)}"]
        if view.cluster is not None and view.allocated_bytes is None and self._situation.faults:
            lines.append("Lowering needs RecoverVolumeExpansionFailure, on by default from Kubernetes 1.32.")
        return "\n".join(lines)

    def _size_range(self) -> tuple[int, int, str]:
        """The largest size that is too small, the largest that might work, and that range in words."""
        view = self._view
        has_grown = self._situation.stage is not Stage.NODE  # a node-only driver's backend size is just a record
        floor = max(view.capacity_bytes or 0, (view.volume_bytes or 0) if has_grown else 0)
        words = f"above {format_exact(floor) if floor else 'the present one'}"
        stated = [parse_size(found[1]) for fault in self._situation.faults if (found := _MAXIMUM.search(fault.message))]
        limits = [*stated[:1], *([view.limit_bytes] if view.limit_bytes else [])]
        refused = view.requested_bytes if (view.requested_bytes or 0) > floor else None
        if limits and (refused is None or min(limits) < refused):
            return floor, min(limits), f"{words} and at most {format_exact(min(limits))}"
        if refused is None:
            return floor, MAX_BYTES, words
        return floor, refused - 1, f"{words} and below {format_exact(refused)}"
