"""What the sidecar's controllers share: which claims get a pass, and when they get the next."""

import asyncio
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

from volgrow.core.attempt import Conflict
from volgrow.core.errors import BadInput, VolgrowError
from volgrow.core.retry import Backoff
from volgrow.kube.errors import ApiError
from volgrow.kube.events import EventRecorder
from volgrow.kube.lease import LeadershipLost
from volgrow.kube.work_queue import QueueHooks, Urgency, WorkQueue
from volgrow.platforms.kubernetes.objects.minimal import PVCS, Pv, Pvc
from volgrow.resizer.bindings import Binding, BindingGone, Bindings
from volgrow.resizer.driver import ServedDriver
from volgrow.resizer.pods import PodWatches
from volgrow.resizer.settings import ResizerSettings

log = logging.getLogger(__name__)

_CLAIMS_BETWEEN_PAUSES = 1000


@dataclass(frozen=True, slots=True)
class ControllerContext:
    settings: ResizerSettings
    bindings: Bindings
    pods: PodWatches
    driver: ServedDriver
    events: EventRecorder


class Need(Enum):
    NOTHING = auto()
    A_PASS = auto()
    A_REPEAT_OF_THE_INFEASIBLE = auto()  # worth trying only now and then


class Ending(Enum):
    DONE = auto()
    FAILED = auto()  # back off
    SUPERSEDED = auto()  # it failed, but something else is wanted by now


class Controller(ABC):
    """A claim's timer in the queue is its not-before time. Only `hurry`, a new request or a prompt cut it short."""

    failure_reason: str  # of the warning event

    def __init__(self, around: ControllerContext, hooks: QueueHooks | None = None) -> None:
        backoff = around.settings.backoff
        self.queue: WorkQueue[str] = WorkQueue(backoff, hooks)
        self._around = around
        self._bindings = around.bindings
        self._slow = Backoff(backoff.max_seconds, backoff.max_seconds)
        self._in_pass: set[str] = set()

    @abstractmethod
    def _request(self, claim: Pvc) -> object:
        """The part of the claim that holds the user's wish."""

    @abstractmethod
    def _need(self, claim: Pvc, volume: Pv) -> Need: ...

    @abstractmethod
    async def _reconcile(self, binding: Binding) -> Ending: ...

    def _is_untried(self, claim: Pvc) -> bool:
        """Whether no resizer has begun on the request, as far as the claim shows."""
        return False

    def _is_prompted(self, old: Pvc, new: Pvc) -> bool:
        """Whether this edit asks for another try now, with the request unchanged."""
        return False

    def _drop(self, key: str) -> None:  # noqa: B027
        """Forget what is remembered about a claim that has gone, has settled or asks for something else."""

    async def run(self) -> None:
        """Work until the queue is shut down. The caches must be complete."""
        self._bindings.listeners.append(self._on_claim)
        await self.resync()
        await self.queue.run(self._pass, self._around.settings.workers)

    async def resync(self) -> None:
        """An infeasible claim with no timer gets one try at once, since a restart often comes with the cure."""
        for number, listed in enumerate(list(self._bindings.claims.values()), 1):
            if number % _CLAIMS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)  # under a tight CPU limit a large cluster would keep the Lease waiting
            claim = self._bindings.claims.get(listed.key)
            if claim and self._need_of(claim) is not Need.NOTHING and claim.key not in self._in_pass:
                is_new = self._is_untried(claim) and not self.queue.failures(claim.key)
                self.queue.add(claim.key, Urgency.CHANGE if is_new else Urgency.ROUTINE)

    def hurry(self, key: str) -> None:
        self.queue.forget(key)
        self.queue.add(key)

    def _need_of(self, claim: Pvc) -> Need:
        volume = self._bindings.volume_of(claim)
        try:
            return self._need(claim, volume) if volume else Need.NOTHING
        except BadInput as error:
            log.warning("Ignoring a claim that cannot be read", extra={"claim": claim.key, "err": str(error)})
            return Need.NOTHING

    def _on_claim(self, old: Pvc | None, new: Pvc | None) -> None:
        if new is None:
            assert old is not None
            self._forget(old.key)
        elif old is None or self._request(old) != self._request(new):
            self._drop(new.key)
            if new.key in self._in_pass or self._need_of(new) is not Need.NOTHING:
                self.hurry(new.key)
        elif self._is_prompted(old, new) and self._need_of(new) is Need.A_PASS:
            self.hurry(new.key)
        elif new.key not in self._in_pass:  # a pass looks again as it ends, so its own writes wake nothing
            self._schedule(new)

    def _forget(self, key: str) -> None:
        self.queue.remove(key)
        self._drop(key)

    def _schedule(self, claim: Pvc) -> None:
        match self._need_of(claim):
            case Need.NOTHING:
                self._forget(claim.key)
            case Need.A_PASS:
                self.queue.add(claim.key, Urgency.ROUTINE)
            case Need.A_REPEAT_OF_THE_INFEASIBLE:
                self.queue.add_after(claim.key, self._slow.delay(1))

    async def _pass(self, key: str) -> None:
        self._in_pass.add(key)
        try:
            ending = await self._guarded(Binding(self._bindings, key))
        except (BindingGone, LeadershipLost):
            return
        finally:
            self._in_pass.discard(key)
        claim = self._bindings.claims.get(key)
        need = self._need_of(claim) if claim else Need.NOTHING
        if need is Need.A_REPEAT_OF_THE_INFEASIBLE:
            self.queue.add_after(key, self._slow.delay(1))
        elif need is Need.NOTHING:
            self.queue.forget(key)
            self._drop(key)
        elif ending is Ending.FAILED:
            self.queue.retry(key)
        else:
            self.hurry(key)

    async def _guarded(self, binding: Binding) -> Ending:
        try:
            return await self._reconcile(binding)
        except LeadershipLost:
            raise
        except Conflict:
            log.info("Another writer overtook this attempt", extra={"claim": binding.claim.key})
        except ApiError as error:
            self._bindings.client.report(error)
            if not (error.is_transient or error.is_conflict):
                self._around.events.warning(PVCS, binding.claim, self.failure_reason, str(error))
        except VolgrowError as error:
            self._warn(binding.claim, str(error))
        return Ending.FAILED

    def _tell(self, claim: Pvc, reason: str, message: str) -> None:
        log.debug(reason, extra={"claim": claim.key})
        self._around.events.normal(PVCS, claim, reason, message)

    def _warn(self, claim: Pvc, message: str) -> None:
        log.warning(self.failure_reason, extra={"claim": claim.key, "err": message})
        self._around.events.warning(PVCS, claim, self.failure_reason, message)
