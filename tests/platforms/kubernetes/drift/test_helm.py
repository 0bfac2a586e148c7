"""`drift` with the real Helm: after it, the next upgrade passes."""

import json
import textwrap

import pytest

import volgrow as library
from tests.support import manifests
from tests.support.programs import require_tool, run
from volgrow.core.sizes import GIB

pytestmark = pytest.mark.root

PVC = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-%s
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ .Values.class }}
  resources:
    requests:
      storage: %s
"""
STATEFULSET = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: "{{ .Release.Name }}"}
spec:
  replicas: 0
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ .Values.class }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
"""


class Release:
    def __init__(self, namespace, folder):
        self.namespace, self.folder = namespace, folder
        self.env = {"KUBECONFIG": namespace.kubeconfig}

    def chart(self, values, **templates):
        self.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
        self.write("chart/values.yaml", f"class: {self.namespace.default_class}\n{textwrap.dedent(values)}")
        for name, text in templates.items():
            self.write(f"chart/templates/{name}.yaml", text)

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def upgrade(self, *flags, name="shop", expect=0):
        words = ("upgrade", "--install", name, self.folder / "chart", *flags)
        return run(require_tool("helm"), *words, env=self.env, expect=expect)

    def claim(self, name):
        return next(each for each in self.namespace.list("PersistentVolumeClaim") if each["metadata"]["name"] == name)

    def grow(self, name, size):
        status = {"phase": "Bound", "capacity": {"storage": size}}
        self.namespace.request_size(self.namespace.admin.patch_status(self.claim(name), status), size)

    def volgrow(self, *words, expect=0):
        return run("volgrow", *words, env=self.env, expect=expect)

    def drift(self, **options):
        return library.drift(kubeconfig=str(self.namespace.kubeconfig), **options)


@pytest.fixture
def release(namespace, tmp_path):
    return Release(namespace, tmp_path)


def test_the_chart_default_a_literal_and_a_shared_key(release):
    release.chart(
        "db: {disk: 1Gi}\nlogs: {persistence: {size: 1Gi}}\n",
        data=PVC % ("data", "{{ .Values.db.disk }}"),
        cache=PVC % ("cache", "1Gi"),
        access=PVC % ("access", "{{ .Values.logs.persistence.size }}"),
        audit=PVC % ("audit", "{{ .Values.logs.persistence.size }}"),
    )
    release.upgrade()
    assert release.drift(repo=release.folder) == []
    for name in ("data", "cache", "audit"):
        release.grow(f"shop-{name}", "2Gi")
    rows = {row.target: row for row in release.drift(repo=release.folder, write=True)}
    assert {target: (row.file, row.line, row.written) for target, row in rows.items()} == {
        "pvc/shop-data": ("chart/values.yaml", 2, True),
        "pvc/shop-cache": ("chart/templates/cache.yaml", 11, True),
        "pvc/shop-audit": ("chart/values.yaml", 3, False),
    }
    assert "pvc/shop-access" in rows["pvc/shop-audit"].problem
    assert [row.target for row in release.drift(repo=release.folder)] == ["pvc/shop-audit"]


def test_a_size_from_the_command_line_is_in_no_file(release):
    release.chart("persistence: {size: 1Gi}\n", data=PVC % ("data", "{{ .Values.persistence.size }}"))
    release.write("staging.yaml", "persistence: {size: 2Gi}\nreplicas: 1\n")
    release.upgrade("--set=persistence.size=2Gi")
    release.grow("shop-data", "3Gi")
    [row] = release.drift(repo=release.folder, write=True)
    assert (row.key, row.file, row.written) == ("persistence.size", None, False)
    assert "staging.yaml:1" in row.candidates


def test_the_values_file_that_agrees_with_the_release_is_edited(release):
    release.chart("persistence: {size: 1Gi}\n", data=PVC % ("data", "{{ .Values.persistence.size }}"))
    for name, replicas in (("prod", 3), ("staging", 1)):
        release.write(f"{name}.yaml", f"replicas: {replicas}\npersistence: {{size: 1Gi}}\n")
    release.upgrade("-f", release.folder / "prod.yaml")
    release.grow("shop-data", "3Gi")
    assert [(row.file, row.written) for row in release.drift(repo=release.folder, write=True)] == [("prod.yaml", True)]


def test_a_statefulset_is_resized_before_the_upgrade(release, namespace, start):
    release.chart("persistence:\n  size: 1Gi\n", set=STATEFULSET)
    release.upgrade()
    namespace.bound_claim("data-shop-0", "2Gi", metadata={"labels": {"app": "db"}})
    done = release.volgrow("drift", "sts/shop", "--repo", release.folder, "--write", "-o", "json", expect=1)
    [row] = json.loads(done.stdout)
    assert (row["target"], row["declared_bytes"], row["capacity_bytes"]) == ("sts/shop", GIB, 2 * GIB)
    assert row["written"] and row["commands"] == [f"volgrow resize sts/shop 2Gi -n {namespace.name}"]
    assert "Forbidden" in release.upgrade(expect=1).stderr
    assert row["commands"][0] in release.volgrow("drift", "--repo", release.folder, expect=1).stdout


def test_without_secrets_the_drift_is_listed_and_no_line_is_guessed(release, namespace):
    release.chart("persistence: {size: 1Gi}\n", data=PVC % ("data", "{{ .Values.persistence.size }}"))
    release.upgrade()
    release.grow("shop-data", "3Gi")
    viewer = namespace.account(namespace_rules=[manifests.rule("persistentvolumeclaims", "list")])
    done = release.volgrow("drift", "--repo", release.folder, "--write", "--kubeconfig", viewer.kubeconfig, expect=1)
    assert "may not list secrets" in done.stderr and "record of the release cannot be read" in done.stdout
