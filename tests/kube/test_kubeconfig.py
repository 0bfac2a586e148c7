import json

import pytest

from volgrow.core.errors import BadInput, CannotLook
from volgrow.kube import config as config_module
from volgrow.kube.kubeconfig import load_config, load_sidecar_config
from volgrow.service.proxies import proxy_for

KUBECONFIG = """\
apiVersion: v1
kind: Config
current-context: 2024
preferences: {}
clusters:
- name: no
  cluster:
    server: https://kube.test:6443/k8s/clusters/c-1/
    certificate-authority: certs/ca.crt
    tls-server-name: kubernetes
    insecure-skip-tls-verify: false
contexts:
- name: 2024
  context: {cluster: no, user: me, namespace: 007}
- name: old
  context: {cluster: no, user: old}
users:
- name: me
  user:
    tokenFile: token
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      command: ./bin/login
      args: [--account, 012345678901]
      env: null
- name: old
  user:
    auth-provider: {name: gcp}
"""


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "POD_NAMESPACE", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="config"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def test_paths_are_relative_to_the_file_and_numbers_stay_text(saved, tmp_path):
    config = load_config(saved(KUBECONFIG))
    assert (config.server, config.namespace) == ("https://kube.test:6443/k8s/clusters/c-1", "007")
    assert (config.authority, config.login.token_file) == (tmp_path / "certs/ca.crt", tmp_path / "token")
    assert (config.verify, config.tls_server_name) == (True, "kubernetes")
    plugin = config.login.plugin
    assert (plugin.command, plugin.args) == (str(tmp_path / "bin/login"), ("--account", "012345678901"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_saved_on_windows_reads_the_same(saved, encoding):
    windows = saved(KUBECONFIG.replace("\n", "\r\n").encode(encoding), "windows")
    assert load_config(windows) == load_config(saved(KUBECONFIG))


def test_in_a_merged_list_the_first_definition_wins(saved, tmp_path, monkeypatch):
    first = saved(json.dumps({"users": [{"name": "me", "user": {"tokenFile": "mine"}}], "clusters": None}), "a/first")
    files = [str(tmp_path / "missing"), "", saved("", "empty"), first, saved(KUBECONFIG)]
    monkeypatch.setenv("KUBECONFIG", ":".join(files))
    config = load_config()
    assert (config.login.token_file, config.authority) == (tmp_path / "a/mine", tmp_path / "certs/ca.crt")


def test_the_home_folder_is_the_default(saved):
    with pytest.raises(CannotLook, match=r"no kubeconfig at .*\.kube/config"):
        load_config()
    saved(KUBECONFIG, ".kube/config")
    assert load_config().namespace == "007"


def test_in_a_pod_the_service_account_is_used_and_a_sidecar_ignores_kubeconfig(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(config_module, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    saved("storage\n", "namespace")
    config = load_config()
    assert (config.server, config.namespace) == ("https://[fd00::1]:443", "storage")
    assert (config.login.token_file, config.authority) == (tmp_path / "token", tmp_path / "ca.crt")
    monkeypatch.setenv("KUBECONFIG", saved(KUBECONFIG))
    assert load_sidecar_config() == config


def test_master_replaces_the_files_server(saved):
    config = load_sidecar_config(saved(KUBECONFIG), "other.test:6443")
    assert (config.server, config.tls_server_name) == ("https://other.test:6443", "kubernetes")


@pytest.mark.parametrize(
    ("content", "context", "problem"),
    [
        (KUBECONFIG, "old", "user 'old': auth-provider is not supported; use an exec plugin"),
        (KUBECONFIG.replace("tokenFile", "as-user-extra"), None, "as-user-extra is not supported; remove it"),
        (KUBECONFIG.replace("name: kubernetes", 'name: "a\\0b"'), None, "is not a host's name"),
        (KUBECONFIG, "typo", "no context 'typo'; there are: 2024, old"),
        (KUBECONFIG.replace("tokenFile", "password"), None, "password is not supported"),
        (KUBECONFIG.replace("v1beta1", "v1alpha1"), None, "exec apiVersion .* is not supported"),
        (KUBECONFIG.replace("authority:", "authority-data:"), None, "certificate-authority-data is not base64"),
        (KUBECONFIG.replace("tokenFile", "client-certificate"), None, "needs a client-key"),
        (KUBECONFIG.replace(":6443", ":port"), None, "not the address of an API server"),
        (KUBECONFIG.replace("current-context", "current"), None, "no current-context"),
        ("users:\n- token: 'hunter2\n", None, r"config:3:1: not valid YAML"),
        (KUBECONFIG.replace("    tokenFile", "\ttokenFile"), None, "config:20:1: .*line 20 is indented with a tab"),
        (KUBECONFIG.replace("apiVersion: v1", "apiVersion:\xa0v1"), None, "line 1 has a no-break space"),
        (f"```yaml\n{KUBECONFIG}```\n", None, "line 1 is a Markdown fence"),
        ("\n", None, "config names no cluster, user or context"),
        ("just words", None, "is not a kubeconfig"),
        ("a: \x01", None, "control character"),
        ("[" * 100_000, None, "nest"),
        ("a: " + "[" * 100_000, None, "nest"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
            None,
            "aliases",
        ),
        (b" " * (16 * 2**20 + 1), None, "too large"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_by_name(saved, content, context, problem):
    with pytest.raises(BadInput, match=problem) as caught:
        load_config(saved(content), context)
    assert "hunter2" not in str(caught.value)


def test_secrets_stay_out_of_the_configurations_repr(saved):
    assert "hunter2" not in repr(load_config(saved(KUBECONFIG.replace("tokenFile: token", "token: hunter2"))))


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://kube.test", "other.test,e.test", True),
        ("https://api.kube.test:6443", "localhost, .kube.test", False),
        ("https://api.kube.test:6443", "api.kube.test:6443", False),
        ("https://api.kube.test", "api.kube.test:443", False),
        ("https://api.kube.test", "api.kube.test:80", True),
        ("https://192.0.2.1", "192.0.2.0/24", False),
        ("https://192.0.2.1", "198.51.100.0/24", True),
        ("https://127.0.0.1", "", False),
        ("https://kube.test", "*", False),
    ],
)
def test_the_environments_proxy_is_used_unless_exempt(monkeypatch, server, exempt, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(server) == ("http://proxy.test:3128" if proxied else None)


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(BadInput, match="socks5 proxies are not supported"):
        proxy_for("https://kube.test", "socks5://localhost:1080")


@pytest.mark.parametrize("layout", [{"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}])
def test_json_is_read_as_its_writers_save_it(saved, layout):
    document = {
        "current-context": "\U0001f680",
        "contexts": [{"name": "\U0001f680", "context": {"cluster": "c", "namespace": "shop"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": True}}],
    }
    text = json.dumps(document, **layout).replace("/", "\\/")
    assert load_config(saved(f"\t{text}\n\t\n")).namespace == "shop"
