"""From a `rebind` or a `migrate` to its procedure."""

import re

from volgrow.core.errors import BadInput
from volgrow.core.targets import Scope, Target
from volgrow.core.text import quoted
from volgrow.platforms.kubernetes.procedures.migrate import migrate
from volgrow.platforms.kubernetes.procedures.migrate_set import migrate_set
from volgrow.platforms.kubernetes.procedures.rebind import rebind
from volgrow.platforms.kubernetes.pvc.platform import open_platform
from volgrow.workflow.moves import MigrateOptions, Move, RebindOptions
from volgrow.workflow.platform import Dialogue, PlatformOptions

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_IMAGE = re.compile(r"\w[\w.:/@+-]{0,511}", re.ASCII)


def _check_usage(target: Target, options: RebindOptions | MigrateOptions) -> None:
    is_rebind = isinstance(options, RebindOptions)
    if target.name is None or target.kind not in (("pvc",) if is_rebind else ("pvc", "sts")):
        raise BadInput(f"{target} is not what this command takes; write pvc/NAME{'' if is_rebind else ' or sts/NAME'}")
    words = [("--class", options.class_name, _NAME)]
    if isinstance(options, RebindOptions):
        words.append(("--volume", options.volume, _NAME))
    else:
        words.append(("--image", options.image, _IMAGE))
        if target.kind == "pvc" and (options.template or options.claims_only):
            raise BadInput(f"--template and --claims-only are for a StatefulSet, and {target} is not one")
    for flag, value, pattern in words:
        if value is not None and not pattern.fullmatch(value):
            raise BadInput(f"{flag} is {quoted(value)}, which cannot be a name")


async def move(target: Target, scope: Scope, options: RebindOptions | MigrateOptions, dialogue: Dialogue) -> list[Move]:
    _check_usage(target, options)
    async with open_platform(scope, PlatformOptions(read_usage=isinstance(options, MigrateOptions))) as platform:
        namespace, name = scope.namespace or platform.client.config.namespace, target.name or ""
        if isinstance(options, RebindOptions):
            return [await rebind(platform, namespace, name, options, dialogue)]
        if target.kind == "sts":
            return await migrate_set(platform, namespace, name, options, dialogue)
        return [await migrate(platform, namespace, name, options, dialogue)]
