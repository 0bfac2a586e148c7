"""Which credential plugins kubectl's preferences allow. A kubeconfig can name any program, and we must not run more."""

import os
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from volgrow.core.errors import BadInput
from volgrow.core.text import quoted
from volgrow.kube.plain_yaml import read_first_document


class _Allowed(msgspec.Struct):
    command: str = ""
    name: str = ""  # as kubectl 1.35 calls it


class _Preference(msgspec.Struct, rename="camel"):
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    credential_plugin_allowlist: list[_Allowed] | None = None


def require_allowed(command: str) -> None:
    chosen = os.environ.get("KUBERC")
    path = Path(chosen or Path.home() / ".kube" / "kuberc")
    if chosen == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false" or not (chosen or path.is_file()):
        return
    try:
        preference = msgspec.convert(read_first_document(path, "kuberc") or {}, _Preference)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is not a kuberc: {error}") from None
    policy, found = preference.credential_plugin_policy, shutil.which(command)
    allowed = [each.command or each.name for each in preference.credential_plugin_allowlist or ()]
    is_listed = command in allowed or (found is not None and found in map(shutil.which, allowed))
    if policy == "DenyAll" or (policy == "Allowlist" and not is_listed):
        raise BadInput(f"{path}: credentialPluginPolicy is {policy}, so the plugin {quoted(command)} was not run")
