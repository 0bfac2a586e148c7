"""Kubernetes objects as tests usually want them. Each takes `changes`, which are merged in."""

IMAGE = "localhost/busybox:1"
RSYNC_IMAGE = "localhost/rsync:1"  # The same with rsync.
NODE_NAME = "node1"


def merged(base, changes):
    """As a JSON merge patch does it: dicts merge, None removes, and anything else replaces."""
    if not isinstance(changes, dict):
        return changes
    base = base if isinstance(base, dict) else {}
    result = base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in result.items() if value is not None}


def manifest(api_version, kind, name, namespace=None, **fields):
    identity = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}
    return merged(merged({}, identity), fields)


def storage_class(name, driver, **changes):
    base = manifest("storage.k8s.io/v1", "StorageClass", name, provisioner=driver, allowVolumeExpansion=True)
    return merged(base, changes)


def claim_spec(size, class_name):
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": class_name,
        "resources": {"requests": {"storage": size}},
    }


def claim(name, namespace, size, class_name, **changes):
    return merged(manifest("v1", "PersistentVolumeClaim", name, namespace, spec=claim_spec(size, class_name)), changes)


def volume_for(claim, name, driver, handle, size, **changes):
    """A PersistentVolume reserved for a claim that exists."""
    spec = {key: claim["spec"].get(key) for key in ("accessModes", "storageClassName", "volumeMode")} | {
        "capacity": {"storage": size},
        "csi": {"driver": driver, "volumeHandle": handle},
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
    }
    return merged(manifest("v1", "PersistentVolume", name, spec=spec), changes)


def pod_spec(mounted=(), devices=()):
    """One idle container, with each volume in `mounted` at /NAME and each in `devices` at /dev/NAME."""
    container = {
        "name": "main",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in mounted],
        "volumeDevices": [{"name": name, "devicePath": f"/dev/{name}"} for name in devices],
    }
    return {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }


def pod(name, namespace, claims, **changes):
    """A pod that uses these claim objects."""
    names = [used["metadata"]["name"] for used in claims]
    devices = [used["metadata"]["name"] for used in claims if used["spec"].get("volumeMode") == "Block"]
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in names]
    spec = pod_spec([each for each in names if each not in devices], devices) | {"volumes": volumes}
    return merged(manifest("v1", "Pod", name, namespace, spec=spec), changes)


def stateful_set(name, namespace, replicas, sizes, class_name, **changes):
    """`sizes` maps each claim template's name to its size."""
    labels = {"app": name}
    spec = {
        "replicas": replicas,
        "serviceName": name,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod_spec(sizes)},
        "volumeClaimTemplates": [
            {"metadata": {"name": template}, "spec": claim_spec(size, class_name)} for template, size in sizes.items()
        ],
    }
    return merged(manifest("apps/v1", "StatefulSet", name, namespace, spec=spec), changes)


def deployment(name, namespace, claims, replicas=1, **changes):
    """Every pod uses all these claim objects."""
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, namespace, claims)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return merged(manifest("apps/v1", "Deployment", name, namespace, spec=spec), changes)


def disruption_budget(app, namespace, **spec):
    """For the pods of the StatefulSet or Deployment of that name: `disruption_budget("db", ns, maxUnavailable=0)`."""
    selector = {"matchLabels": {"app": app}}
    return manifest("policy/v1", "PodDisruptionBudget", app, namespace, spec={"selector": selector, **spec})


def on_node(name):
    """The changes to a pod's spec that make the scheduler choose this node."""
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def node_affinity(names):
    """A PersistentVolume's `nodeAffinity` for these nodes."""
    named = {"key": "kubernetes.io/hostname", "operator": "In", "values": list(names)}
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [named]}]}}


def rule(resources, verbs, group=""):
    """An RBAC rule, from words: `rule("pods events", "get list")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
