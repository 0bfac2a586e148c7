"""Runs a Deployment's container as a plain process that has what its pod would have, and no other credentials."""

import re
import tempfile
import urllib.request
from pathlib import Path

from tests.support.isolation import CHECKOUT
from tests.support.manifests import NODE_NAME, on_node
from tests.support.programs import require_tool, run

DEPLOY = CHECKOUT / "deploy"
CHART = DEPLOY / "helm/volgrow-autoscale"
IMAGE = "registry.example.com/volgrow:0.2.0"
ON_NODE = on_node(NODE_NAME)["nodeSelector"]  # The one that has the image.

_WITH_SERVICE_ACCOUNT = """
mount -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io/serviceaccount
mount --bind -o ro "$0" /var/run/secrets/kubernetes.io/serviceaccount
exec "$@"
"""


def helm(namespace, *arguments, **options):
    where = [f"--kubeconfig={namespace.kubeconfig}", f"--namespace={namespace.name}"]
    return run(require_tool("helm"), *where, *arguments, **options)


def project_credentials(folder, namespace, token):
    """Fill a service account's folder, or rotate its token, as a kubelet does: by swapping one link."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    version.chmod(0o755)
    for name, text in {
        "token": token,
        "namespace": namespace.name,
        "ca.crt": namespace.server.ca_file.read_text(),
    }.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


def start_in_pod(start, credentials, server, *command, env=None):
    """Only the program's own mount namespace has the folder `credentials` as its service account."""
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": server.port} | (env or {})
    return start("unshare", "--mount", "sh", "-ec", _WITH_SERVICE_ACCOUNT, credentials, *command, env=env)


def start_container(start, folder, namespace, deployment, name):
    """Returns the Program, and the Account that it acts as."""
    pod = deployment["spec"]["template"]["spec"]
    (container,) = (each for each in pod["containers"] if each["name"] == name)
    account = namespace.sign_in(pod["serviceAccountName"])
    credentials = folder / "serviceaccount"
    credentials.mkdir()
    project_credentials(credentials, namespace, account.token)

    env = {each["name"]: each["value"] for each in container.get("env", [])}
    words = [*container.get("command", ["csi-resizer"]), *container["args"]]
    command = [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word) for word in words]
    return start_in_pod(start, credentials, namespace.server, *command, env=env), account


def http_get(port, path, host="127.0.0.1"):
    """The body, or None while nothing answers with success."""
    try:
        with urllib.request.urlopen(f"http://{host}:{port}{path}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None
