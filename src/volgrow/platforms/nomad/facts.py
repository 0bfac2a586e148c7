"""The view of a Nomad volume."""

from dataclasses import dataclass

from volgrow.core.view import User, VolumeView


@dataclass(frozen=True, slots=True, kw_only=True)
class NomadView(VolumeView):
    kind = "nomad"

    lost_users: tuple[User, ...] = ()  # allocations whose claims Nomad's write of the new size erased


def as_nomad(view: VolumeView) -> NomadView:
    """Shared code hands a platform back only the views that it made."""
    assert isinstance(view, NomadView)
    return view
