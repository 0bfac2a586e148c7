"""Stand-ins for operators on the bare API server. Each also plays the resizer and the garbage collector."""

import contextlib
import threading

from tests.support import manifests
from tests.support.admin_client import ApiError
from tests.support.gitops import create_custom
from volgrow.core.sizes import parse_quantity

_PAUSE_SECONDS = 0.05


def request_of(holder):
    return holder["spec"]["resources"]["requests"]["storage"]


def sized(size):
    return {"resources": {"requests": {"storage": size}}}


class StandIn:
    """Use as `with Prometheus(namespace) as operator`. `reconcile` gets the live resource."""

    def __init__(self, namespace, api_version, kind, spec, metadata=None):
        self.namespace, self.admin = namespace, namespace.admin
        new = manifests.manifest(api_version, kind, "main", namespace.name, spec=spec, metadata=metadata or {})
        self.resource = create_custom(namespace, new)
        identity = {"apiVersion": api_version, "kind": kind, "name": "main", "uid": self.resource["metadata"]["uid"]}
        self.owned = {"ownerReferences": [identity | {"controller": True}]}
        self.is_running = True
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        self.admin.delete(self.resource)

    @property
    def live(self):
        return self.admin.get(self.resource)

    @property
    def requests(self):
        return {each["metadata"]["name"]: request_of(each) for each in self.namespace.list("PersistentVolumeClaim")}

    def reconcile(self, resource):
        pass

    def _run(self):
        while not self._ended.wait(_PAUSE_SECONDS):
            with contextlib.suppress(ApiError):
                self._play_kubernetes()
                if self.is_running:
                    self.reconcile(self.live)

    def _play_kubernetes(self):
        for claim in self.namespace.list("PersistentVolumeClaim"):
            if claim["status"].get("capacity", {}).get("storage") not in (None, size := request_of(claim)):
                self.admin.patch(self.namespace.volume_of(claim), {"spec": {"capacity": {"storage": size}}})
                self.admin.patch_status(claim, {"capacity": {"storage": size}})
        for each in self.namespace.list("StatefulSet", "apps/v1"):
            if each["metadata"].get("finalizers") == ["orphan"]:
                self.admin.patch(each, {"metadata": {"finalizers": None}})
            elif each["status"].get("observedGeneration") != (generation := each["metadata"]["generation"]):
                counts = dict.fromkeys(("replicas", "updatedReplicas"), each["spec"]["replicas"])
                self.admin.patch_status(each, counts | {"observedGeneration": generation, "updateRevision": "one"})

    def _raise_claims(self, names, size):
        for claim in self.namespace.list("PersistentVolumeClaim"):
            if claim["metadata"]["name"] in names and parse_quantity(request_of(claim)) < parse_quantity(size):
                self.namespace.request_size(claim, size)


class Prometheus(StandIn):
    """Two shards. A set whose template differs from the field is what the real one deletes with its pods."""

    SETS = ("prometheus-main", "prometheus-main-shard-1")

    def __init__(self, namespace, metadata=None):
        spec = {"storage": {"volumeClaimTemplate": {"spec": sized("1Gi")}}}
        super().__init__(namespace, "monitoring.coreos.com/v1", "Prometheus", spec, metadata)
        self.would_have_deleted = []
        for name in self.SETS:
            namespace.bound_claim(f"db-{name}-0", metadata={"labels": {"operator.prometheus.io/name": "main"}})
        self.reconcile(self.resource)
        self._play_kubernetes()

    @property
    def size(self):
        return request_of(self.live["spec"]["storage"]["volumeClaimTemplate"])

    @property
    def templates(self):
        return [request_of(each["spec"]["volumeClaimTemplates"][0]) for each in self._sets().values()]

    def _sets(self):
        return {each["metadata"]["name"]: each for each in self.namespace.list("StatefulSet", "apps/v1")}

    def reconcile(self, resource):
        is_paused = resource["spec"].get("paused", False)
        if resource.get("status", {}).get("paused", False) != is_paused:
            self.admin.patch(resource, {"status": {"paused": is_paused}})
            with contextlib.suppress(ApiError):  # Only the real CRD has the subresource.
                self.admin.patch_status(resource, {"paused": is_paused})
        size, sets = request_of(resource["spec"]["storage"]["volumeClaimTemplate"]), self._sets()
        for name in () if is_paused else self.SETS:
            if name not in sets:
                place = self.namespace.name, 1, {"db": size}, self.namespace.default_class
                self.admin.create(manifests.stateful_set(name, *place, metadata=self.owned))
            elif request_of(sets[name]["spec"]["volumeClaimTemplates"][0]) != size:
                self.would_have_deleted.append(name)


class Strimzi(StandIn):
    """Two brokers with two volumes each, whose PVCs have no owner reference."""

    def __init__(self, namespace, metadata=None):
        spec = {"storage": {"type": "jbod", "volumes": [{"id": 0, "size": "1Gi"}, {"id": 1, "size": "1Gi"}]}}
        super().__init__(namespace, "kafka.strimzi.io/v1", "KafkaNodePool", spec, metadata)
        labels = {"strimzi.io/cluster": "events", "strimzi.io/pool-name": "main"}
        for name in (*self.claims(0), *self.claims(1)):
            namespace.bound_claim(name, metadata={"labels": labels})

    @staticmethod
    def claims(volume):
        return [f"data-{volume}-events-main-{broker}" for broker in (0, 1)]

    @property
    def sizes(self):
        return [volume["size"] for volume in self.live["spec"]["storage"]["volumes"]]

    def reconcile(self, resource):
        for volume in resource["spec"]["storage"]["volumes"]:
            self._raise_claims(self.claims(volume["id"]), volume["size"])


class FullCloudNativePg(StandIn):
    """It is out of room for its WAL, and so grows nothing."""

    def __init__(self, namespace, metadata=None):
        spec = {"storage": {"size": "1Gi"}, "walStorage": {"size": "1Gi"}}
        super().__init__(namespace, "postgresql.cnpg.io/v1", "Cluster", spec, metadata)
        for name, role in (("main-1", "PG_DATA"), ("main-1-wal", "PG_WAL"), ("main-2-wal", "PG_WAL")):
            labels = {"cnpg.io/cluster": "main", "cnpg.io/pvcRole": role}
            namespace.bound_claim(name, metadata=self.owned | {"labels": labels})


class XtraDb(StandIn):
    """It resizes only with its switch."""

    CLAIMS = ("datadir-main-pxc-0", "datadir-main-pxc-1")

    def __init__(self, namespace, metadata=None):
        spec = {"pxc": {"volumeSpec": {"persistentVolumeClaim": sized("1Gi")}}}
        super().__init__(namespace, "pxc.percona.com/v1", "PerconaXtraDBCluster", spec, metadata)
        place = namespace.name, 2, {"datadir": "1Gi"}, namespace.default_class
        namespace.create(manifests.stateful_set("main-pxc", *place, metadata=self.owned))
        for name in self.CLAIMS:
            namespace.bound_claim(name)

    @property
    def size(self):
        return request_of({"spec": self.live["spec"]["pxc"]["volumeSpec"]["persistentVolumeClaim"]})

    def reconcile(self, resource):
        if resource["spec"].get("enableVolumeExpansion"):
            self._raise_claims(self.CLAIMS, self.size)
