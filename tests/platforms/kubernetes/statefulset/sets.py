"""One test's StatefulSet `db`, and the commands that act on it."""

import asyncio
import json

from tests.support.programs import run_volgrow
from tests.support.waiting import wait_for
from volgrow.core.sizes import parse_quantity, parse_size_request
from volgrow.core.targets import Scope
from volgrow.operations.resize import resize
from volgrow.operations.targets import parse_target
from volgrow.workflow.growing import ResizeOptions
from volgrow.workflow.platform import Dialogue

MIB = 2**20
DELETE_CLAIMS = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"}}


def size_of(claim):
    return parse_quantity(claim["spec"]["resources"]["requests"]["storage"])


class Db:
    def __init__(self, namespace):
        self.namespace = namespace
        self.admin = namespace.admin
        self.path = f"/apis/apps/v1/namespaces/{namespace.name}/statefulsets/db"
        self.notes = []

    def command(self, verb, *arguments, kubeconfig=None, **options):
        return run_volgrow(
            verb, "sts/db", *arguments, "--kubeconfig", kubeconfig or self.namespace.kubeconfig, **options
        )

    def reports(self, verb, *arguments, **options):
        return {
            each["target"]: each for each in json.loads(self.command(verb, *arguments, "-o", "json", **options).stdout)
        }

    def resize(self, size, kubeconfig=None, **options):
        """The same operation within this process, which spares a start-up. Returns each target's action."""
        scope = Scope(kubeconfig=str(kubeconfig or self.namespace.kubeconfig))
        dialogue = Dialogue(lambda question, _: self.notes.append(question), self.notes.append)
        how = ResizeOptions(**{"timeout_seconds": 90} | options)
        changes = asyncio.run(resize(parse_target("sts/db"), parse_size_request(size), scope, how, dialogue))
        return {change.report.view.target: change.action for change in changes}

    @property
    def said(self):
        return "\n".join(self.notes)

    def get(self):
        return self.admin.get(self.path)

    def templates(self):
        return {each["metadata"]["name"]: size_of(each) for each in self.get()["spec"]["volumeClaimTemplates"]}

    def requests(self):
        return {claim["metadata"]["name"]: size_of(claim) for claim in self.namespace.list("PersistentVolumeClaim")}

    def records(self):
        return [
            each["metadata"]["name"]
            for each in self.namespace.list("ConfigMap")
            if "volgrow" in each["metadata"]["name"]
        ]

    def dependents(self):
        """What must survive: each pod and claim, with its restarts and its revision."""
        return {
            (each["kind"], each["metadata"]["name"]): (
                each["metadata"]["uid"],
                each["metadata"].get("deletionTimestamp"),
                each["metadata"].get("labels", {}).get("controller-revision-hash"),
                [(box["containerID"], box["restartCount"]) for box in each["status"].get("containerStatuses", [])],
            )
            for kind in ("Pod", "PersistentVolumeClaim")
            for each in self.namespace.list(kind)
        }

    def owners(self, kind):
        return {
            owner["uid"] for each in self.namespace.list(kind) for owner in each["metadata"].get("ownerReferences", [])
        }

    def scale(self, replicas):
        self.admin.patch(self.path, {"spec": {"replicas": replicas}})

        def scaled():
            status = self.get()["status"]
            return status["replicas"] == status.get("readyReplicas", 0) == replicas

        wait_for(scaled, f"{replicas} replicas", timeout=120)
