"""Runs a Deployment's container as a plain process that has what its pod would have, and no other credentials."""

import re
import urllib.request

from tests.support.isolation import CHECKOUT
from tests.support.programs import require_tool, run

DEPLOY = CHECKOUT / "deploy"
CHART = DEPLOY / "helm/volgrow-autoscale"
IMAGE = "registry.example.com/volgrow:0.1.0"

_WITH_SERVICE_ACCOUNT = """
mount -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io
cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount
exec "$@"
"""


def helm(namespace, *arguments, **options):
    where = [f"--kubeconfig={namespace.kubeconfig}", f"--namespace={namespace.name}"]
    return run(require_tool("helm"), *where, *arguments, **options)


def start_container(start, folder, namespace, deployment, name):
    """Returns the Program, and the Account that it acts as."""
    pod = deployment["spec"]["template"]["spec"]
    (container,) = (each for each in pod["containers"] if each["name"] == name)
    account = namespace.sign_in(pod["serviceAccountName"])
    credentials = folder / "serviceaccount"
    credentials.mkdir()
    (credentials / "token").write_text(account.token)
    (credentials / "namespace").write_text(namespace.name)
    (credentials / "ca.crt").write_text(namespace.server.ca_file.read_text())

    env = {each["name"]: each["value"] for each in container.get("env", [])}
    env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": namespace.server.port}
    words = [*container.get("command", ["csi-resizer"]), *container["args"]]
    command = [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word) for word in words]
    return start("unshare", "--mount", "sh", "-ec", _WITH_SERVICE_ACCOUNT, credentials, *command, env=env), account


def http_get(port, path):
    """The body, or None while nothing answers with success."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None
