"""An API server in a dict, with a PV controller that acts at once. It is for the tests that have no root."""

import itertools
import json
from datetime import UTC, datetime
from types import SimpleNamespace

from tests.support.manifests import merged
from volgrow.kube.client import ApiClient
from volgrow.kube.config import ClusterConfig
from volgrow.kube.errors import ApiAccess, error_from_reply

NAMESPACE = "shop"
_IDENTITY = ("uid", "resourceVersion")
_BOUND_BY_US = {"manager": "volgrow", "operation": "Update", "fieldsV1": {"f:spec": {"f:volumeName": {}}}}


class _Client(ApiClient):
    def __init__(self, send):
        self.config = ClusterConfig(server="https://memory.invalid", namespace=NAMESPACE)
        self.access_reviews = {}
        self._transport = SimpleNamespace(send=send, clock=SimpleNamespace(now=lambda: datetime.now(UTC)))


class MemoryServer:
    """`objects` is by plural and name. `before_write` is called with each write's verb, plural and name."""

    def __init__(self):
        self.objects, self.writes, self.before_write = {}, [], lambda *_: None
        self._numbers = map(str, itertools.count(1))
        self.client = _Client(self._send)

    def all(self, plural):
        return {name: each for (kind, name), each in self.objects.items() if kind == plural}

    def put(self, plural, fields):
        """Creates it, or merges into what is there."""
        key, version = (plural, fields["metadata"]["name"]), next(self._numbers)
        stored = self.objects.get(key, {"metadata": {"uid": f"uid-{version}"}})
        self.objects[key] = merged(merged(stored, fields), {"metadata": {"resourceVersion": version}})
        self._control()
        return self.objects.get(key)

    def remove(self, plural, name):
        del self.objects[plural, name]
        self._control()

    def _control(self):
        for name, pv in self.all("persistentvolumes").items():
            reference = pv["spec"].get("claimRef", {})
            pvc = self.objects.get(("persistentvolumeclaims", reference.get("name")))
            if pvc and pvc["spec"].get("volumeName") == name and reference.get("uid") in (None, pvc["metadata"]["uid"]):
                reference["uid"], pv["status"] = pvc["metadata"]["uid"], {"phase": "Bound"}
                pvc["status"] = {"phase": "Bound", "capacity": pv["spec"]["capacity"]}
            else:
                pv["status"] = {"phase": "Released" if "uid" in reference else "Available"}
                if "uid" in reference and pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
                    del self.objects["persistentvolumes", name]

    async def _send(self, request):
        words = request.path.replace(f"/namespaces/{NAMESPACE}/", "/").split("/")
        plural, name, subresource = [*words[3 if words[1] == "api" else 4 :], None, None][:3]
        body = json.loads(request.body) if request.body else None
        if plural == "selfsubjectaccessreviews":  # whatever is optional is left to the real server's tests
            return b'{"status": {"allowed": false}}'
        if request.method == "GET" and name is None:
            return json.dumps(self._list(plural, request.query.get("labelSelector"))).encode()
        if name and (plural, name) not in self.objects:
            raise _error(404, f"{plural} {name} not found")
        if request.method == "GET":
            return json.dumps(self.objects[plural, name]).encode()
        if request.query.get("dryRun"):
            return json.dumps(self._admit(body)).encode()
        verb, name = "EVICT" if subresource else request.method, name or body["metadata"]["name"]
        self.before_write(verb, plural, name)
        reply = self._write(verb, plural, name, body)
        self.writes.append((verb, plural, name))
        return json.dumps(reply).encode()

    def _list(self, plural, selector):
        wanted = {tuple(selector.split("="))} if selector else set()
        items = [each for each in self.all(plural).values() if wanted <= each["metadata"].get("labels", {}).items()]
        return {"metadata": {"resourceVersion": next(self._numbers)}, "items": items}

    def _admit(self, body):
        """Of a policy's rules, only the one for its own probe is kept."""
        name = body["metadata"].get("name", "generated")
        if ("validatingadmissionpolicybindings", name) in self.objects:
            message = self.objects["validatingadmissionpolicies", name]["spec"]["validations"][0]["message"]
            raise _error(422, f"ValidatingAdmissionPolicy '{name}' denied request: {message}")
        return merged(body, {"metadata": {"name": name, "creationTimestamp": datetime.now(UTC).isoformat()}})

    def _write(self, verb, plural, name, body):
        stored = self.objects.get((plural, name))
        expected = body.get("preconditions") or body.get("metadata", {})
        is_stale = stored and any(expected.get(key) not in (None, stored["metadata"][key]) for key in _IDENTITY)
        if is_stale or (verb == "POST") != (stored is None):
            raise _error(409, f"{plural} {name} has changed")
        if verb in ("DELETE", "EVICT"):
            self.remove(plural, name)
            return stored
        if verb == "POST" and plural == "persistentvolumeclaims":
            body = merged(body, {"metadata": {"namespace": NAMESPACE, "managedFields": [_BOUND_BY_US]}})
        return self.put(plural, body | {"metadata": body.get("metadata", {}) | {"name": name}})


def _error(status, message):
    return error_from_reply("ask", ApiAccess.WRITE, status, json.dumps({"message": message}).encode())
