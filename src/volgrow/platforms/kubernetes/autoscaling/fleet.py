"""A cluster's claims as a fleet."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from volgrow.core.errors import BadInput, CannotLook, NotFound, VolgrowError
from volgrow.core.growth.budget import GrowthRecord, Ledger, latest_changes, unrecorded
from volgrow.core.sizes import SizeRequest
from volgrow.core.targets import Scope
from volgrow.core.view import Usage
from volgrow.diagnosis.diagnose import diagnose
from volgrow.diagnosis.report import Report
from volgrow.kube.client import ApiClient, PatchType
from volgrow.kube.config import pod_namespace
from volgrow.kube.errors import ApiError
from volgrow.kube.events import EventRecorder
from volgrow.kube.kubeconfig import load_config
from volgrow.kube.lease import Election, LeaseSettings
from volgrow.platforms.kubernetes.autoscaling.annotations import (
    AnnotatedObject,
    pvc_policy,
    read_record,
    record_annotations,
)
from volgrow.platforms.kubernetes.autoscaling.informers import ClusterInformers
from volgrow.platforms.kubernetes.pvc.objects import PVCS, DetailedPvc
from volgrow.platforms.kubernetes.pvc.platform import PvcPlatform
from volgrow.platforms.kubernetes.pvc.prometheus import Prometheus
from volgrow.platforms.kubernetes.pvc.statistics import KubeletPoll
from volgrow.platforms.kubernetes.pvc.surroundings import Key, Surroundings
from volgrow.platforms.kubernetes.pvc.views import pvc_view
from volgrow.workflow.changes import Change
from volgrow.workflow.fleet import AutoscaleOptions, ServiceOptions, Subject, Survey, Tone, Work, taking_turns
from volgrow.workflow.growing import plan_resize, resize_volume
from volgrow.workflow.platform import Dialogue

_LEASE_NAME = "volgrow-autoscale"
_LEDGER_LIFETIME = timedelta(days=7)  # once its claim is out of sight


def _source(claim: DetailedPvc) -> AnnotatedObject:
    return AnnotatedObject(f"pvc/{claim.metadata.name}", claim.metadata.annotations)


def _decided_from(claim: DetailedPvc) -> object:
    return claim.metadata.uid, claim.metadata.annotations, claim.spec, claim.status


class PvcFleet:
    def __init__(
        self,
        client: ApiClient,
        cluster: ClusterInformers,
        events: EventRecorder,
        name: str | None,
        scope: Scope,
        options: AutoscaleOptions,
        dialogue: Dialogue,
        election: Election | None,
    ) -> None:
        self._election = election
        self._client, self._cluster, self._events = client, cluster, events
        self._name, self._scope, self._dialogue = name, scope, dialogue
        self._options = replace(options, wait=False)
        self._prometheus = None if options.prometheus_url is None else Prometheus(options.prometheus_url)
        self._surveyed: dict[str, DetailedPvc] = {}
        self._ledgers: dict[str, Ledger] = {}

    async def lead(self, work: Work) -> None:
        await (self._election.run(work) if self._election else work())

    async def survey(self) -> Survey:
        if self._name is not None and not len(self._cluster.claims):
            raise NotFound(f"pvc/{self._name} does not exist in namespace {self._cluster.namespace}")
        # Statistics first: they may be slow to come, and the claims must be read after them to be the newer.
        usage, failures, is_blind = await self._statistics()
        around, now = Surroundings(usage=usage), datetime.now(UTC)
        subjects, surveyed = [], {}
        async for claim, above in taking_turns(self._cluster.filesystem_claims()):
            if subject := self._subject(claim, above, around, now):
                subjects.append(subject)
                surveyed[subject.identity] = claim
                await self._restore_record(subject, claim)
        self._surveyed = surveyed
        # Neither turning autoscaling off nor leaving the label selector for a moment may refill a budget.
        alive = {claim.metadata.uid for claim in self._cluster.claims.values()}
        self._ledgers = {
            uid: ledger
            for uid, ledger in self._ledgers.items()
            if uid in alive or (ledger.changes and now - ledger.changes[-1] < _LEDGER_LIFETIME)
        }
        return Survey(subjects, failures, is_blind)

    async def _statistics(self) -> tuple[dict[Key, Usage], list[str], bool]:
        """The newest sample of each claim, what failed, and whether everything did."""
        if self._prometheus:
            try:
                return await self._prometheus.usage(), [], False
            except CannotLook as error:
                return {}, [str(error)], True
        nodes = [node.metadata.name for node in self._cluster.nodes.values()]
        poll = KubeletPoll(self._client, nodes)
        await poll.run()
        return poll.usage, list(map(str, poll.failures.values())), bool(poll.failures) and not poll.answered

    def _subject(
        self, claim: DetailedPvc, above: list[AnnotatedObject], around: Surroundings, now: datetime
    ) -> Subject | None:
        uid, source = claim.metadata.uid, _source(claim)
        is_enabled = self._options.every_class or self._cluster.enables_autoresizer(claim)
        try:
            policy = pvc_policy(source, above, self._options.settings, autoresizer_class=is_enabled)
            if policy is None:
                return Subject(uid, pvc_view(claim, now, around), None) if self._name else None
            record = read_record(source)
        except BadInput as error:
            return Subject(uid, pvc_view(claim, now, around), None, invalid=str(error))
        view = pvc_view(claim, now, around)
        ledger = self._ledgers[uid] = self._ledgers.get(uid, Ledger()).after(record, view.requested_bytes or 0, now)
        return Subject(uid, view, policy, replace(record, changes=latest_changes(*record.changes, *ledger.changes)))

    async def _restore_record(self, subject: Subject, claim: DetailedPvc) -> None:
        """Write down the changes that the claim has lost or never had, so that a restart counts them too."""
        if self._options.dry_run or not (subject.policy and subject.policy.budgets and subject.record.changes):
            return
        if unrecorded(subject.policy.budgets, subject.record, read_record(_source(claim)), subject.view.now):
            metadata = claim.metadata
            annotations = record_annotations(subject.record, _source(claim))
            patch = {"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}
            try:
                await self._client.patch(PVCS, metadata.name, metadata.namespace, patch, PatchType.MERGE)
            except ApiError as error:
                if not error.is_conflict:
                    self._client.report(error)

    def platform(self, subject: Subject) -> PvcPlatform:
        scope = replace(self._scope, namespace=subject.view.namespace, all_namespaces=False)
        return PvcPlatform(self._client, scope, replace(self._options.platform, read_usage=False))

    async def request(self, subject: Subject, size_bytes: int) -> Change | None:
        surveyed, usage = self._surveyed.get(subject.identity), subject.view.usage
        if surveyed is None or usage is None or (claim := await self._if_unchanged(surveyed)) is None:
            return None
        asked_at = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
        changes = latest_changes(*subject.record.changes, asked_at)
        record = GrowthRecord(changes, usage.filesystem_bytes, usage.used_bytes, usage.inodes)
        platform = self.platform(subject).annotating(record_annotations(record, _source(claim)))
        [view] = await platform.views_of([claim])
        try:
            plan = await plan_resize(platform, replace(view, usage=usage), SizeRequest(size_bytes))
            change = await resize_volume(platform, plan, self._options, self._dialogue)
        except VolgrowError:
            if await self._if_unchanged(surveyed) is None:
                return None
            raise
        if not change.is_dry_run:
            self._ledgers[subject.identity] = Ledger(record.changes, size_bytes)
        return change

    async def _if_unchanged(self, surveyed: DetailedPvc) -> DetailedPvc | None:
        claim = await self._cluster.claims.refresh(surveyed.metadata.name, surveyed.metadata.namespace)
        return claim if claim and _decided_from(claim) == _decided_from(surveyed) else None

    async def attend(self, subject: Subject) -> Report:
        claim = self._surveyed.get(subject.identity)
        [view] = await self.platform(subject).views_of([claim]) if claim else [subject.view]
        return diagnose(replace(view, usage=subject.view.usage))

    def announce(self, subject: Subject, tone: Tone, reason: str, message: str) -> None:
        if claim := self._surveyed.get(subject.identity):
            (self._events.normal if tone is Tone.NORMAL else self._events.warning)(PVCS, claim, reason, message)


def _give_up(error: VolgrowError) -> None:
    raise error


@asynccontextmanager
async def open_fleet(
    name: str | None, scope: Scope, options: AutoscaleOptions, dialogue: Dialogue, service: ServiceOptions | None
) -> AsyncIterator[PvcFleet]:
    async with ApiClient(load_config(scope.kubeconfig, scope.context)) as client:
        await client.check_login()
        informers = ClusterInformers(client, name, scope, None if service else _give_up)
        async with EventRecorder(client, _LEASE_NAME) as events:
            election = None
            # A dry run that took the Lease would stop the real autoscaler.
            if service and service.leader_election and not options.dry_run:
                lease = LeaseSettings(name=_LEASE_NAME, namespace=service.lease_namespace or pod_namespace())
                election = Election(client, lease, events)
            fleet = PvcFleet(client, informers, events, name, scope, options, dialogue, election)
            async with informers.watching():
                yield fleet
