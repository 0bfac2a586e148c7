"""What a dump or a pasted text could not show, and the one command that would."""

from dataclasses import replace

from volgrow.core.view import VolumeView
from volgrow.diagnosis.diagnose import admitting_unmeasured
from volgrow.diagnosis.report import Unseen
from volgrow.diagnosis.situation import Stage
from volgrow.platforms.kubernetes.causes.commands import PvcCommands
from volgrow.platforms.kubernetes.facts import PvcView
from volgrow.platforms.kubernetes.situation import PvcSituation


def with_doubts(view: PvcView, name: str | None, namespace: str | None) -> VolumeView:
    """The command line may supply the name and the namespace that a text leaves out."""
    if name and not view.name:
        view = view.renamed(name)
    if not view.cluster.is_partial:
        return admitting_unmeasured(view)
    view = replace(view, namespace=view.namespace or namespace)
    situation = PvcSituation(view)
    unknown = {
        "which PVC this is": not view.name,
        "the size that is requested" if view.capacity_bytes else "its sizes": True,
        "its present state": True,
        "its pods": view.users is None,
        "whether its filesystem has grown": situation.stage is Stage.DONE and view.usage is None and not view.is_block,
    }
    *things, last = (thing for thing, is_unknown in unknown.items() if is_unknown)
    phrase = Unseen.until(f"{', '.join(things)} and {last}. To see", PvcCommands(situation).find)
    return replace(view, unseen=(*view.unseen, phrase))
