"""Which PVC each notice is about."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from volgrow.platforms.kubernetes.pasted.notice import Notice


@dataclass(frozen=True, slots=True)
class NamedPvc:
    """A PVC, as far as the text identifies it."""

    namespace: str | None = None
    claim: str | None = None
    volume: str | None = None


def by_subject(
    notices: Sequence[Notice], known: Sequence[NamedPvc], claims_by_pod: Mapping[str, list[str]]
) -> dict[NamedPvc, list[Notice]]:
    """`known` are the PVCs that the text shows as objects. A notice that names none goes with the one before it."""
    by_name = {(each.namespace, each.claim): each for each in known}
    by_claim = {each.claim: each for each in known}
    by_volume = {each.volume: each for each in known if each.volume}
    for notice in notices:
        if notice.claim and (notice.namespace, notice.claim) not in by_name:
            namesake = by_claim.get(notice.claim)
            is_same = namesake is not None and None in (namesake.namespace, notice.namespace)
            subject = namesake if namesake and is_same else NamedPvc(notice.namespace, notice.claim)
            by_name[notice.namespace, notice.claim] = by_claim[notice.claim] = subject
        if notice.claim and notice.volume:
            by_volume.setdefault(notice.volume, by_name[notice.namespace, notice.claim])
    unplaced = list(set(by_name.values()) - set(by_volume.values()))

    def subject_of(notice: Notice) -> NamedPvc | None:
        if notice.claim:
            return by_name[notice.namespace, notice.claim]
        if volume := notice.volume:
            if volume not in by_volume:  # the only PVC whose PV is not known must be this one's
                by_volume[volume] = unplaced.pop() if len(unplaced) == 1 else NamedPvc(notice.namespace, None, volume)
            return by_volume[volume]
        claims = claims_by_pod.get(notice.pod or "", [])
        return by_claim.get(claims[0]) if len(claims) == 1 else None

    subjects = [subject_of(notice) for notice in notices]
    last: NamedPvc = next(filter(None, subjects), known[0] if len(known) == 1 else NamedPvc())
    groups: dict[NamedPvc, list[Notice]] = defaultdict(list)
    for notice, named in zip(notices, subjects, strict=True):
        last = named or last
        groups[last].append(notice)
    return dict(groups)
