"""The Identity service."""

from volgrow.core.version import __version__
from volgrow.csi import csi_pb2 as pb
from volgrow.driver.settings import DriverSettings, Expansion


class IdentityService:
    def __init__(self, settings: DriverSettings) -> None:
        self._settings = settings

    def get_plugin_info(self, _: pb.GetPluginInfoRequest) -> pb.GetPluginInfoResponse:
        return pb.GetPluginInfoResponse(name=self._settings.name, vendor_version=__version__)

    def get_plugin_capabilities(self, _: pb.GetPluginCapabilitiesRequest) -> pb.GetPluginCapabilitiesResponse:
        expansion = "OFFLINE" if self._settings.expansion is Expansion.OFFLINE else "ONLINE"
        return pb.GetPluginCapabilitiesResponse(
            capabilities=[{"service": {"type": "CONTROLLER_SERVICE"}}, {"volume_expansion": {"type": expansion}}]
        )

    def probe(self, _: pb.ProbeRequest) -> pb.ProbeResponse:
        return pb.ProbeResponse(ready=pb.BoolValue(value=True))
