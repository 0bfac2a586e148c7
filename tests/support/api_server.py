"""A real etcd and kube-apiserver on loopback, with RBAC and an audit log.

Outside pytest: call `isolate()`, then `with ApiServer(folder) as server`.
"""

import json
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from tests.support.admin_client import AdminClient, ApiError
from tests.support.isolation import is_isolated
from tests.support.programs import Program, free_ports, require_tool, run

NODE_ADDRESS = "192.0.2.1"  # Kubernetes refuses loopback for a node. This one exists only in the run's own network.
SERVICE_ADDRESS = "10.96.0.1"  # Where a pod looks for the API server, on port 443.

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Request"}],
}


@dataclass(frozen=True)
class Request:
    """One request from the audit log. `status` is None until it is answered."""

    user: str
    verb: str
    resource: str  # With its subresource, as in RBAC: "persistentvolumeclaims/status".
    namespace: str | None
    name: str | None
    uri: str
    status: int | None
    body: object
    finished: bool  # False for a watch that is still open.


def kubernetes_version():
    """Of the servers in use, as in `kubernetes_version() >= (1, 32)`."""
    told = run(require_tool("kube-apiserver"), "--version").stdout
    return tuple(map(int, re.search(r"v(\d+)\.(\d+)", told).groups()))


class ApiServer:
    def __init__(self, folder, flags=(), port=None):
        if not is_isolated():
            raise RuntimeError("Kubernetes starts only in private namespaces: mark the test root, or call isolate()")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self._etcd_port, self._etcd_peer_port = free_ports(3)
        self.port = port or self.port
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd_url = f"http://127.0.0.1:{self._etcd_port}"
        self.token = secrets.token_hex(16)
        self.ca_file = self.folder / "tls.crt"  # Self-signed. It also signs client certificates, with `ca_key_file`.
        self.ca_key_file = self.folder / "tls.key"
        self._flags = flags
        self._etcd = self.program = None
        self._write_credentials()
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        self.admin = AdminClient(self.port, self.ca_file, self.token)

    def __enter__(self):
        etcd = [
            require_tool("etcd"),
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{self._etcd_peer_port}",
            "--unsafe-no-fsync",
        ]
        self._etcd = Program(etcd, self.folder / "etcd.log")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._etcd.kill()

    def start(self):
        """Start kube-apiserver, on the same port and data as before, and wait until it is ready."""
        command = [
            require_tool("kube-apiserver"),
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--advertise-address={NODE_ADDRESS}",
            "--cert-dir=certs",
            f"--tls-cert-file={self.ca_file}",
            f"--tls-private-key-file={self.ca_key_file}",
            f"--client-ca-file={self.ca_file}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged=true",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=10000",
            *self._flags,
        ]
        self.program = Program(command, self.folder / "kube-apiserver.log", cwd=self.folder)
        self.program.wait_for(self._is_ready, "the API server", timeout=180)

    def stop(self):
        """Kill kube-apiserver, as a crash would. etcd stays."""
        self.program.kill()

    def restart(self):
        self.stop()
        self.start()

    def kubectl(self, *arguments, **options):
        return run(require_tool("kubectl"), "--kubeconfig", self.kubeconfig, *arguments, **options)

    def write_kubeconfig(self, name, token, namespace="default", url=None):
        path = self.folder / f"{name}.kubeconfig"
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path.write_text(json.dumps(config))
        return path

    def requests(self, user=None):
        """What everyone but the administrator has asked, or what one user has, oldest first."""
        latest = {}
        *whole_lines, _ = (self.folder / "audit.log").read_text().split("\n")
        for line in whole_lines:
            if user is None or f'"username":"{user}"' in line:
                entry = json.loads(line)
                latest[entry["auditID"]] = entry
        return [_request(entry) for entry in latest.values()]

    def _is_ready(self):
        try:
            return self.admin.get("/readyz") == "ok" and self.admin.find("/api/v1/namespaces/default")
        except (OSError, ApiError):
            return False

    def _write_credentials(self):
        openssl = require_tool("openssl")
        certificate = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=test"
            f" -addext subjectAltName=IP:127.0.0.1,IP:{SERVICE_ADDRESS},DNS:localhost"
            " -addext keyUsage=digitalSignature,keyCertSign"
        )
        run(openssl, *certificate.split(), "-keyout", self.ca_key_file, "-out", self.ca_file)
        run(openssl, "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.folder / "sa.key")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        (self.folder / "audit.log").touch()


def _request(entry):
    about = entry.get("objectRef", {})
    return Request(
        user=entry["user"].get("username", ""),
        verb=entry["verb"],
        resource="/".join(about[part] for part in ("resource", "subresource") if part in about),
        namespace=about.get("namespace"),
        name=about.get("name"),
        uri=entry["requestURI"],
        status=entry.get("responseStatus", {}).get("code"),
        body=entry.get("requestObject"),
        finished=entry["stage"] == "ResponseComplete",
    )
