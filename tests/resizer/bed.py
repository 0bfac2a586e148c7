"""A namespace, a scripted driver, and resizer processes that hold external-resizer's stock permissions."""

import urllib.error
import urllib.request

from tests.support.manifests import manifest, rule
from tests.support.programs import VOLGROW
from tests.support.waiting import wait_for
from volgrow.core.sizes import parse_quantity

CLAIM_STATUS, VOLUMES = "persistentvolumeclaims/status", "persistentvolumes"
PRE_RESIZE = "volume.alpha.kubernetes.io/pre-resize-capacity"
NOT_REQUIRED = "volume.kubernetes.io/node-expansion-not-required"
STOCK_RULES = (
    rule(VOLUMES, "get list watch patch"),
    rule("persistentvolumeclaims", "get list watch"),
    rule(CLAIM_STATUS, "patch"),
    rule("pods", "get list watch"),
    rule("secrets", "get"),
    rule("events", "list watch create update patch"),
    rule("volumeattributesclasses", "get list watch", "storage.k8s.io"),
    rule("leases", "get list watch create update delete", "coordination.k8s.io"),
)
QUICK_RETRY = ("--retry-interval-start=50ms", "--retry-interval-max=200ms")
NO_RETRY = ("--retry-interval-start=1h", "--retry-interval-max=1h")


def rules_without(resource):
    return [each for each in STOCK_RULES if each["resources"] != [resource]]


def state(claim):
    return claim["status"].get("allocatedResourceStatuses", {}).get("storage")


def capacity(claim):
    return parse_quantity(claim["status"]["capacity"]["storage"])


def allocated(claim):
    return parse_quantity(claim["status"]["allocatedResources"]["storage"])


def conditions(claim):
    return {each["type"]: each for each in claim["status"].get("conditions", [])}


def annotations(stored):
    return stored["metadata"].get("annotations", {})


def state_writes(proxy):
    return [seen for seen in proxy.seen if seen.is_write and seen.resource in (CLAIM_STATUS, VOLUMES)]


def fetch(port, path):
    """The status and body of a page, or (0, "") while nothing listens."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return 0, ""


class Bed:
    def __init__(self, namespace, driver, start):
        self.namespace, self.driver, self.admin = namespace, driver, namespace.admin
        self.account = namespace.account(STOCK_RULES)
        self._start = start
        self._sentinels = 0

    def run(self, *flags, proxy=None, account=None, command=(VOLGROW, "resizer"), driver=None, env=None):
        account = account or self.account
        kubeconfig = proxy.kubeconfig(account.token) if proxy else account.kubeconfig
        address = (driver or self.driver).endpoint
        return self._start(*command, f"--csi-address={address}", f"--kubeconfig={kubeconfig}", *flags, env=env)

    def run_until_working(self, *flags, **options):
        resizer = self.run(*flags, **options)
        resizer.wait_for_log("Started work")
        return resizer

    def election(self, duration="2s", deadline="1500ms", period="100ms"):
        """The flags for a Lease in this namespace."""
        values = {"lease-duration": duration, "renew-deadline": deadline, "retry-period": period}
        values["namespace"] = self.namespace.name
        return ("--leader-election", *(f"--leader-election-{name}={value}" for name, value in values.items()))

    def lease(self):
        leases = self.namespace.list("Lease", "coordination.k8s.io/v1")
        return leases[0] if leases else None

    def claim(self, wants=None, name="data", **options):
        """A bound claim of 1Gi, which asks for more if `wants` is given."""
        claim = self.namespace.bound_claim(name, **{"driver": self.driver.name} | options)
        return self.ask(claim, wants) if wants else claim

    def ask(self, claim, size):
        return self.namespace.request_size(claim, size)

    def volume(self, claim):
        return self.namespace.volume_of(claim)

    def volume_size(self, claim):
        return parse_quantity(self.volume(claim)["spec"]["capacity"]["storage"])

    def asked(self, claim):
        """The sizes that the driver was asked for this claim."""
        requests = self.driver.requests("ControllerExpandVolume")
        return [each.capacity_range.required_bytes for each in requests if each.volume_id == handle(claim)]

    def until(self, claim, test, what):
        def check():
            found = self.admin.get(claim)
            assert test(found), found["status"]
            return found

        return wait_for(check, what)

    def finished(self, claim, size):
        return self.until(claim, lambda found: capacity(found) == size and not state(found), f"a capacity of {size}")

    def reaches(self, claim, wanted):
        return self.until(claim, lambda found: state(found) == wanted, wanted)

    def error(self, claim, kind="ControllerResizeError"):
        return conditions(self.until(claim, lambda found: kind in conditions(found), kind))[kind]

    def reasons(self, claim):
        return [event["reason"] for event in self.namespace.events(claim)]

    def event(self, claim, reason, text=""):
        def find():
            events = self.namespace.events(claim)
            return next((each for each in events if each["reason"] == reason and text in each["message"]), None)

        return wait_for(find, f"the event {reason} {text}")

    def catch_up(self):
        """Return once the resizer has served a later claim, so that whatever it meant to do at once has been done."""
        self._sentinels += 1
        sentinel = self.claim("2Gi", f"sentinel-{self._sentinels}")
        wait_for(lambda: self.namespace.events(sentinel), "the resizer to notice a new claim")

    def finish_on_node(self, claim):
        """Write what the kubelet writes when its step has succeeded."""
        size = self.reaches(claim, "NodeResizePending")["status"]["allocatedResources"]
        return self.admin.patch_status(claim, {"capacity": size, "allocatedResourceStatuses": None, "conditions": None})

    def refuse_on_node(self, claim):
        """Write what the kubelet writes when its step is infeasible."""
        kept = self.reaches(claim, "NodeResizePending")["status"]["conditions"]
        error = {"type": "NodeResizeError", "status": "True", "message": "failed to expand pvc with too large"}
        status = {"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}, "conditions": [*kept, error]}
        return self.admin.patch_status(claim, status)

    def secret(self, name, **values):
        return self.namespace.create(manifest("v1", "Secret", name, self.namespace.name, stringData=values))

    def with_secret(self, name):
        """Changes to a volume that make it name this secret."""
        return {"spec": {"csi": {"controllerExpandSecretRef": {"name": name, "namespace": self.namespace.name}}}}

    def attributes_class(self, name, driver=None, api_version="storage.k8s.io/v1", **parameters):
        fields = {"driverName": driver or self.driver.name, "parameters": parameters or {"tier": name}}
        self.namespace.create(manifest(api_version, "VolumeAttributesClass", self.class_name(name), **fields))

    def class_name(self, name):
        return name and f"{self.namespace.name}-{name}"

    def want_class(self, claim, name):
        return self.admin.patch(claim, {"spec": {"volumeAttributesClassName": self.class_name(name)}})

    def has_class(self, claim, name):
        def test(found):
            return found["status"].get("currentVolumeAttributesClassName") == self.class_name(name)

        return self.until(claim, test, f"the class {name}")


def handle(claim):
    return claim["spec"]["volumeName"]


def about(claim):
    """Picks the driver's requests for one claim."""
    return lambda request: request.volume_id == handle(claim)
