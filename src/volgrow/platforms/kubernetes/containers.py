"""A pod's containers: how they last ended, and where they mount its volumes."""

from volgrow.kube.objects import Part


class ContainerStop(Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(Part, frozen=True):
    waiting: ContainerStop | None = None
    terminated: ContainerStop | None = None


class ContainerHealth(Part, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def crash(self) -> ContainerStop | None:
        """Its last end, if it failed and has not recovered."""
        ended = self.state.terminated or self.last_state.terminated
        if self.state.waiting and self.state.waiting.reason == "CrashLoopBackOff":
            return ended or ContainerStop()
        return ended if ended and ended.exit_code and not self.ready else None


class VolumeMount(Part, frozen=True):
    name: str = ""
    mount_path: str = ""


class ContainerMounts(Part, frozen=True):
    name: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()
