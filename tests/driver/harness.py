"""Runs the built-in driver as a process, and calls it over its socket."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.loop_devices import loop_devices_under
from tests.support.programs import require_tool, run
from tests.support.scripted_driver import Abort, grpc
from volgrow.core.failures import Code
from volgrow.core.sizes import MIB
from volgrow.csi import csi_pb2 as pb

FIRST_SIZE = {"ext4": 64 * MIB, "xfs": 300 * MIB, "btrfs": 256 * MIB, "block": 16 * MIB}
FILESYSTEMS = ["ext4", "xfs", "btrfs"]
_SERVICES = {rpc.name: service for service in pb.DESCRIPTOR.services_by_name.values() for rpc in service.methods}


def capability(kind, *flags, mode="SINGLE_NODE_WRITER"):
    access = {"block": {}} if kind == "block" else {"mount": {"fs_type": kind, "mount_flags": flags}}
    return {"access_mode": {"mode": mode}, **access}


@contextmanager
def fails(code, text=""):
    with pytest.raises(Abort) as caught:
        yield caught
    assert (caught.value.code, text in caught.value.details) == (code, True), caught.value.details


class Driver:
    def __init__(self, socket, state, *flags, env=None, prefix=(), **options):
        self.endpoint, self.state, self.images = f"unix://{socket}", state, state / "images"
        command = [*prefix, sys.executable, "-m", "volgrow.driver", "--exit-with-stdin", "--endpoint", self.endpoint]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            [*command, "--state-dir", state, *flags], env={**os.environ, **(env or {})}, text=True, **pipes, **options
        )
        assert self.process.stdout.readline() == "ready\n", self.process.stderr.read()
        self._channel = grpc.insecure_channel(self.endpoint)

    def stop(self):
        """Returns what the driver wrote to stderr."""
        self._channel.close()
        return "" if self.process.stdin.closed else self.process.communicate(timeout=60)[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, request):
        name = request.DESCRIPTOR.name.removesuffix("Request")
        method = self._channel.unary_unary(f"/{_SERVICES[name].full_name}/{name}")
        try:
            return getattr(pb, f"{name}Response").FromString(method(request.SerializeToString(), timeout=120))
        except grpc.RpcError as error:
            raise Abort(Code[error.code().name], error.details()) from None

    def call(self, method, **fields):
        return self.send(getattr(pb, f"{method}Request")(**fields))

    def create(self, kind="ext4", size=None, name="data", limit=0, **parameters):
        reply = self.call(
            "CreateVolume",
            name=name,
            capacity_range={"required_bytes": FIRST_SIZE[kind] if size is None else size, "limit_bytes": limit},
            volume_capabilities=[capability(kind)],
            parameters=parameters,
        )
        return Volume(self, reply.volume.volume_id, kind)

    def files(self):
        return sorted(path.name for path in self.images.iterdir() if path.name != ".locks")

    def loop_devices(self):
        return loop_devices_under(self.state)


class Volume:
    def __init__(self, driver, volume_id, kind):
        self.driver, self.id, self.kind = driver, volume_id, kind
        self.image = driver.images / f"{volume_id}.img"
        # Nomad's paths have brackets, and the mount table escapes a space.
        self.staging, self.target = (driver.state.parent / f"{volume_id}[0] {end}" for end in ("staging", "target"))

    def call(self, method, **fields):
        return self.driver.call(method, volume_id=self.id, **fields)

    def stage(self, *flags):
        self.call(
            "NodeStageVolume", staging_target_path=str(self.staging), volume_capability=capability(self.kind, *flags)
        )

    def publish(self, *flags, target=None, readonly=False):
        paths = {"staging_target_path": str(self.staging), "target_path": str(target or self.target)}
        self.call("NodePublishVolume", volume_capability=capability(self.kind, *flags), readonly=readonly, **paths)

    def mount(self, *flags, readonly=False):
        self.stage(*flags)
        self.publish(*flags, readonly=readonly)
        return self

    def unmount(self):
        self.call("NodeUnpublishVolume", target_path=str(self.target))
        self.call("NodeUnstageVolume", staging_target_path=str(self.staging))

    def expand(self, size, limit=0):
        reply = self.call("ControllerExpandVolume", capacity_range={"required_bytes": size, "limit_bytes": limit})
        return reply.capacity_bytes, reply.node_expansion_required

    def expand_on_node(self, size):
        paths = {"staging_target_path": str(self.staging), "volume_path": str(self.target)}
        return self.call("NodeExpandVolume", capacity_range={"required_bytes": size}, **paths).capacity_bytes

    def stats(self):
        return self.call("NodeGetVolumeStats", volume_path=str(self.target))

    def condition(self):
        return self.call("ControllerGetVolume").status.volume_condition

    def size(self):
        return self.image.stat().st_size

    def reserved(self):
        return self.image.stat().st_blocks * 512

    def usable(self):
        if self.kind == "block":
            return int(run("blockdev", "--getsize64", self.target).stdout)
        found = os.statvfs(self.target)
        return found.f_blocks * found.f_frsize

    @property
    def sample(self):
        return self.target if self.kind == "block" else self.target / "sample"

    def write_sample(self):
        data = os.urandom(MIB)
        self.sample.write_bytes(data)
        return data

    def read_sample(self):
        with self.sample.open("rb") as file:
            return file.read(MIB)

    def ext4_bytes(self):
        lines = run("dumpe2fs", "-h", self.image).stdout.splitlines()
        fields = dict(line.split(":", 1) for line in lines if ":" in line)
        return int(fields["Block count"]) * int(fields["Block size"])

    def fsck(self):
        command = {"ext4": ["e2fsck", "-fn"], "xfs": ["xfs_repair", "-nf"], "btrfs": ["btrfs", "check"]}[self.kind]
        run(*command, self.image)


def replace_tool(folder, tool, script):
    """An environment in which this shell script runs for the tool. "$TOOL" is the real one."""
    path = folder / "bin" / tool
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nTOOL='{require_tool(tool)}'\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


def mounts_under(folder):
    table = run("findmnt", "--list", "--noheadings", "--output", "TARGET").stdout.splitlines()
    return [point for point in table if point.startswith(f"{folder}/")]
