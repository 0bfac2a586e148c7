"""What a dump or a pasted text could not show, and the one command that would."""

from dataclasses import fields, replace

from volgrow.diagnosis.report import Unseen
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.causes.wording import PvcWording
from volgrow.platforms.kubernetes.facts import PvcView
from volgrow.platforms.kubernetes.situation import PvcSituation


def with_doubts(view: PvcView, name: str | None, namespace: str | None) -> PvcView:
    """The command line may supply the name and the namespace that a text leaves out."""
    if view.cluster.is_partial:
        if name and not view.name:
            view = replace(PvcView(**{each.name: getattr(view, each.name) for each in fields(view)}), name=name)
        view = replace(view, namespace=view.namespace or namespace)
    situation = PvcSituation(view)
    wording, unknown = PvcWording(situation), []
    if view.cluster.is_partial:
        unknown += [] if view.name else ["which PVC this is"]
        unknown += ["the size that is requested" if view.capacity_bytes else "its sizes", "its present state"]
        unknown += ["its pods"] if view.users is None else []
    if situation.stage is Stage.DONE and view.usage is None and not view.is_block:
        unknown.append("the filesystem, which may not have grown with the records")
    if not unknown:
        return view
    things = ", ".join(unknown[:-1]) + (" and " if len(unknown) > 1 else "") + unknown[-1]
    command = wording.find if view.cluster.is_partial else wording.measure
    return replace(view, unseen=(*view.unseen, Unseen.until(f"{things}. To see", command)))
