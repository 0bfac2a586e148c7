"""A provisioner like local-path with a `pathPattern`: it accepts a folder that exists, and removes it with the PV."""

import contextlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import manifests
from tests.support.admin_client import ApiError


@contextlib.contextmanager
def provisioning_folders(workload, top, folder_of):
    """Serves the workload's default class. `folder_of` maps a PVC's metadata to a path under `top`."""
    admin, leaving = workload.admin, threading.Event()

    def volumes():
        every = admin.list("/api/v1/persistentvolumes")
        return [each for each in every if each["spec"]["claimRef"]["namespace"] == workload.name]

    def work_once():
        served = {each["spec"]["claimRef"].get("uid"): each for each in volumes()}
        for volume in served.values():
            if (volume["status"]["phase"], volume["spec"]["persistentVolumeReclaimPolicy"]) == ("Released", "Delete"):
                shutil.rmtree(volume["spec"]["hostPath"]["path"], ignore_errors=True)
                admin.delete(volume)
        for claim in workload.list("PersistentVolumeClaim"):
            uid, size = claim["metadata"]["uid"], claim["spec"]["resources"]["requests"]["storage"]
            if uid not in served and not claim["spec"].get("volumeName"):
                folder = top / folder_of(claim["metadata"])
                folder.mkdir(parents=True, exist_ok=True)
                spec = {"csi": None, "hostPath": {"path": str(folder)}, "persistentVolumeReclaimPolicy": "Delete"}
                spec["nodeAffinity"] = manifests.node_affinity([manifests.NODE_NAME])
                metadata = {"annotations": {"pv.kubernetes.io/provisioned-by": workload.driver}}
                admin.create(manifests.volume_for(claim, f"folder-{uid}", "", "", size, spec=spec, metadata=metadata))

    def work():
        while not leaving.wait(0.2):
            with contextlib.suppress(ApiError):
                work_once()

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            yield volumes
        finally:
            leaving.set()
            working.result()
            for volume in volumes():
                admin.delete(volume)
