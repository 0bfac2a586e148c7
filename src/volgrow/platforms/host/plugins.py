"""The CSI drivers that this host knows."""

import asyncio
from dataclasses import dataclass

from volgrow.core.errors import BadInput, CannotLook, NotFound, Refused, VolgrowError
from volgrow.csi.terms import DriverError, DriverInfo, socket_path
from volgrow.platforms.host.builtin import BUILTIN_PLUGIN
from volgrow.platforms.host.drivers import ANSWER_SECONDS
from volgrow.platforms.host.machine import Machine


@dataclass(frozen=True, slots=True)
class HostPlugin:
    id: str
    endpoint: str | None  # the built-in driver has none between commands
    info: DriverInfo | None
    error: str | None = None

    @property
    def expansion(self) -> str | None:
        info = self.info
        if info is None:
            return None
        if not info.controller_expands:
            return "node" if info.node_expands else "none"
        return "offline" if info.offline_only else "online"


async def _ask(machine: Machine, plugin_id: str, endpoint: str | None) -> HostPlugin:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            if endpoint is None:
                return HostPlugin(plugin_id, None, (await machine.drivers.get(plugin_id)).info)
            return HostPlugin(plugin_id, endpoint, await (await machine.drivers.connect(endpoint)).describe())
    except DriverError as error:
        return HostPlugin(plugin_id, endpoint, None, error.failure.message)
    except VolgrowError as error:  # a stored endpoint that is none, or a built-in driver that does not start
        return HostPlugin(plugin_id, endpoint, None, str(error))
    except TimeoutError:
        return HostPlugin(plugin_id, endpoint, None, f"no answer within {ANSWER_SECONDS} s")


async def list_plugins(machine: Machine) -> list[HostPlugin]:
    endpoints = {BUILTIN_PLUGIN: None, **machine.store.plugins()}
    return await asyncio.gather(*(_ask(machine, *plugin) for plugin in endpoints.items()))


async def add_plugin(machine: Machine, plugin_id: str, endpoint: str) -> HostPlugin:
    """Adding an id again moves it to the new endpoint."""
    if not plugin_id or plugin_id == BUILTIN_PLUGIN:
        raise BadInput(f"a plugin needs an id of its own; {BUILTIN_PLUGIN} is built in")
    endpoint = f"unix://{socket_path(endpoint)}"
    plugin = await _ask(machine, plugin_id, endpoint)
    if plugin.error:
        raise CannotLook(f"no CSI driver answers at {endpoint}; start it first: {plugin.error}")
    machine.store.save_plugin(plugin_id, endpoint)
    return plugin


def remove_plugin(machine: Machine, plugin_id: str) -> None:
    if plugin_id == BUILTIN_PLUGIN:
        raise Refused(f"{BUILTIN_PLUGIN} is built in and cannot be removed")
    if plugin_id not in machine.store.plugins():
        raise NotFound(f"there is no plugin {plugin_id!r}; `volgrow plugin list` shows them")
    if users := machine.store.ids_on(plugin_id):
        raise Refused(f"the plugin {plugin_id} still has volumes: {', '.join(users)}; delete or forget them first")
    machine.store.forget_plugin(plugin_id)
