"""Real Nomad agents that reach nothing outside the test run."""

import contextlib
import json
import os
import ssl
import urllib.error
import urllib.request
from pathlib import Path

from tests.support.isolation import CHECKOUT, in_new_namespaces, is_isolated
from tests.support.loop_devices import detach_loop_devices
from tests.support.programs import VOLGROW, Program, free_ports, require_tool, run

PLUGIN_JOB = CHECKOUT / "deploy/nomad/volgrow-loop.nomad.hcl"
NODE_NAME = "client-1"

_CGROUPS = Path("/sys/fs/cgroup")

# By default an agent probes cloud metadata addresses, Consul, Vault and an update server.
_QUIET = {
    "bind_addr": "127.0.0.1",
    "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
    "disable_update_check": True,
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
    "log_level": "info",
}
_QUIET_CLIENT = {
    "network_interface": "lo",
    "options": {
        "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
        "driver.denylist": "docker,java,qemu",
    },
}


class _Agent:
    """`env` is what a command needs to reach it."""

    def __init__(self, folder, scheme, settings, *flags):
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        if not is_isolated() or routes:
            raise RuntimeError("refusing to start Nomad outside a network namespace without routes")
        self.folder, self.data_dir = folder, folder / "d"
        ports = dict(zip(("http", "rpc", "serf"), free_ports(3), strict=True))
        self.env = {"NOMAD_ADDR": f"{scheme}://127.0.0.1:{ports['http']}"}
        self._tls = None
        config = folder / "agent.json"
        config.write_text(json.dumps({**_QUIET, "data_dir": str(self.data_dir), "ports": ports, **settings}))
        self._command = [*in_new_namespaces("mount"), require_tool("nomad"), "agent", *flags, "-config", config]

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(_remove_cgroups, set(_nomad_cgroups()))
            stack.callback(detach_loop_devices, self.folder)
            self.program = stack.enter_context(Program(self._command, self.folder / "agent.log"))
            self.wait_for(lambda: self.api("status/leader"), "Nomad to elect a leader")
            self._prepare()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _prepare(self):
        pass

    def wait_for(self, condition, what):
        def met():
            with contextlib.suppress(OSError):
                return condition()

        return self.program.wait_for(met, what, timeout=120)

    def api(self, path, body=None, method=None):
        """A request with the management token. A body makes it a PUT."""
        request = urllib.request.Request(
            f"{self.env['NOMAD_ADDR']}/v1/{path}",
            None if body is None else json.dumps(body).encode(),
            {"X-Nomad-Token": self.env.get("NOMAD_TOKEN", "")},
            method=method or ("GET" if body is None else "PUT"),
        )
        try:
            with urllib.request.urlopen(request, timeout=120, context=self._tls) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            with error:
                raise OSError(f"{path}: HTTP {error.code}: {error.read().decode()}") from None

    def nomad(self, *arguments, **options):
        """Run Nomad's own command."""
        return run("nomad", *arguments, env=self.env, **options)


class TlsServer(_Agent):
    """A server alone, which demands a client certificate."""

    def __init__(self, folder):
        for arguments in (["ca", "create"], ["cert", "create", "-server"], ["cert", "create", "-cli"]):
            run(require_tool("nomad"), "tls", *arguments, cwd=folder)
        authority, server, client = (str(folder / name) for name in ("nomad-agent-ca", "global-server", "global-cli"))
        tls = {
            "http": True,
            "verify_https_client": True,
            "ca_file": f"{authority}.pem",
            "cert_file": f"{server}-nomad.pem",
            "key_file": f"{server}-nomad-key.pem",
        }
        super().__init__(folder, "https", {"server": {"enabled": True, "bootstrap_expect": 1}, "tls": tls})
        self.env |= {
            "NOMAD_CACERT": f"{authority}.pem",
            "NOMAD_CLIENT_CERT": f"{client}-nomad.pem",
            "NOMAD_CLIENT_KEY": f"{client}-nomad-key.pem",
        }
        self._tls = ssl.create_default_context(cafile=self.env["NOMAD_CACERT"])
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._tls.load_cert_chain(self.env["NOMAD_CLIENT_CERT"], self.env["NOMAD_CLIENT_KEY"])


class DevAgent(_Agent):
    """A server and a client with ACLs. `folder` must be short, and open to any user."""

    def __init__(self, folder):
        # Tasks get one static program, which spares `exec` a copy of the whole system.
        chroot = {os.path.realpath(require_tool("busybox")): "/bin/busybox"}
        settings = {
            "name": NODE_NAME,
            "acl": {"enabled": True},
            "client": _QUIET_CLIENT
            | {"chroot_env": chroot, "cpu_total_compute": 10_000, "gc_disk_usage_threshold": 100}
            | {"host_volume_plugin_dir": str(folder / "host-plugins")},
            "plugin": {"raw_exec": [{"config": [{"enabled": True}]}]},
        }
        super().__init__(folder, "http", settings, "-dev")

    def _prepare(self):
        self.env["NOMAD_TOKEN"] = self.wait_for(lambda: self.api("acl/bootstrap", {}), "a token")["SecretID"]
        self.wait_for(lambda: [node for node in self.api("nodes") if node["Status"] == "ready"], "the client")

    def token(self, name, rules):
        self.api(f"acl/policy/{name}", {"Name": name, "Rules": rules})
        return self.api("acl/token", {"Type": "client", "Policies": [name]})["SecretID"]

    def run_loop_plugin(self):
        """The job file that we ship, as plugin volgrow-loop."""
        variables = {
            "node": NODE_NAME,
            "data_dir": self.data_dir,
            "command": VOLGROW,
            "state_dir": self.folder / "loop",
            "flags": '["--min-free=0"]',
        }
        self.nomad("job", "run", "-detach", *(f"-var={name}={value}" for name, value in variables.items()), PLUGIN_JOB)

    def run_outside_plugin(self, plugin_id, socket):
        """Make a plugin of a driver that the test itself serves."""
        task = {
            "Name": "link",
            "Driver": "raw_exec",
            "Config": {
                "command": "/bin/sh",
                "args": ["-c", 'ln -sf "$0" "$(echo "$CSI_ENDPOINT" | cut -c8-)" && exec sleep 86400', socket],
            },
            "CSIPluginConfig": {
                "ID": plugin_id,
                "Type": "monolith",
                "StagePublishBaseDir": f"{self.data_dir}/client/csi/monolith/{plugin_id}",
            },
        }
        self.api("jobs", {"Job": {"ID": plugin_id, "TaskGroups": [{"Name": "plugin", "Tasks": [task]}]}})

    def wait_for_plugin(self, plugin_id):
        def is_healthy():
            plugin = self.api(f"plugin/csi/{plugin_id}")
            return plugin["ControllersHealthy"] and plugin["NodesHealthy"]

        self.wait_for(is_healthy, f"plugin {plugin_id} to be healthy")

    def task_api_socket(self):
        """Nomad's API as a task is offered it. The path is too long to connect to, except through a link."""
        data_dir = Path(f"/proc/{self.program.process.pid}/root{self.data_dir}")
        return next(data_dir.glob("alloc/*/driver/secrets/api.sock"))

    def task_log(self, allocation):
        """The path, on the client, of what the allocation's task `volgrow` wrote to stderr."""
        return self.data_dir / f"alloc/{allocation}/alloc/logs/volgrow.stderr.0"

    def volume(self, volume_id, namespace="default"):
        return self.api(f"volume/csi/{volume_id}?namespace={namespace}")

    def on_client(self, *command):
        """Run a command where the client's mounts are."""
        spaces = f"/proc/{self.program.process.pid}/ns"
        return run("nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", *command).stdout

    def start_user(self, volume_id, *, kind="csi", count=None):
        """Run a job that has the volume at /data, and return its allocation's id. A count makes it per_alloc."""
        job_id = f"user-of-{volume_id}"
        volume = {
            "Type": kind,
            "PerAlloc": count is not None,
            "Source": volume_id,
            "AccessMode": "single-node-writer",
            "AttachmentMode": "file-system",
        }
        task = {
            "Name": "sleep",
            "Driver": "exec",
            "User": "nobody",
            "Config": {"command": "/bin/busybox", "args": ["sleep", "86400"]},
            "VolumeMounts": [{"Volume": "data", "Destination": "/data"}],
            "Resources": {"CPU": 10, "MemoryMB": 64},
            "KillTimeout": 10**8,
        }
        group = {"Name": "user", "Count": count or 1, "Volumes": {"data": volume}, "Tasks": [task]}
        self.api("jobs", {"Job": {"ID": job_id, "TaskGroups": [group]}})

        def running():
            allocations = self.api(f"job/{job_id}/allocations")
            ids = [
                one["ID"] for one in allocations if (one["DesiredStatus"], one["ClientStatus"]) == ("run", "running")
            ]
            return ids if len(ids) == (count or 1) else None

        return self.wait_for(running, f"job {job_id} to run")[0]

    def stop_user(self, volume_id):
        self.api(f"job/user-of-{volume_id}", method="DELETE")
        self.wait_for(lambda: not self.volume(volume_id)["AccessMode"], f"the claim on {volume_id} to end")

    def inside(self, allocation, *command):
        """Run a busybox command in the allocation's task, and return what it printed."""
        return self.nomad("alloc", "exec", "-i=false", "-t=false", allocation, "/bin/busybox", *command).stdout


def _nomad_cgroups():
    return [path for pattern in ("nomad*", "*/nomad*") for path in _CGROUPS.glob(pattern)]


def _remove_cgroups(those_before):
    """They belong to no namespace, so they outlive the agent. Only an empty one can be removed."""
    for top in set(_nomad_cgroups()) - those_before:
        for folder, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()
