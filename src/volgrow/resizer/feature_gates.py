"""The --feature-gates flag."""

from collections.abc import Mapping
from dataclasses import dataclass

from volgrow.core.errors import BadInput
from volgrow.core.text import shorten
from volgrow.resizer.go_flags import parse_bool

_OWN = ("AnnotateFsResize", "RecoverVolumeExpansionFailure", "ReleaseLeaderElectionOnExit", "VolumeAttributesClass")
# external-resizer inherits these from the API server's libraries. They do nothing there either.
_INHERITED = """
    APIResponseCompression APIServerIdentity APIServerTracing APIServingWithRoutine AggregatedDiscoveryRemoveBetaType
    AllowParsingUserUIDFromCertAuth AllowUnsafeMalformedObjectDeletion AnonymousAuthConfigurableEndpoints
    AuthorizeWithSelectors BtreeWatchCache CBORServingAndStorage ConcurrentWatchObjectDecode ConsistentListFromCache
    ConstrainedImpersonation CoordinatedLeaderElection DeclarativeValidation DeclarativeValidationBeta
    DeclarativeValidationTakeover DetectCacheInconsistency KMSv1 ListFromCacheSnapshot
    ManifestBasedAdmissionControlConfig MutatingAdmissionPolicy OpenAPIEnums RemoteRequestHeaderUID
    ResilientWatchCacheInitialization RetryGenerateName SeparateCacheWatchRPC ShardedListAndWatch
    SizeBasedListCostEstimate StorageVersionAPI StorageVersionHash StreamingCollectionEncodingToJSON
    StreamingCollectionEncodingToProtobuf StructuredAuthenticationConfiguration
    StructuredAuthenticationConfigurationEgressSelector StructuredAuthenticationConfigurationJWKSMetrics
    TokenRequestServiceAccountUIDValidation UnauthenticatedHTTP2DOSMitigation UnknownVersionInteroperabilityProxy
    WatchCacheInitializationPostStartHook WatchList
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class FeatureGates:
    recovery: bool
    annotate_pre_resize: bool
    release_lease: bool
    attributes_classes: bool


def parse_gate_list(text: str) -> dict[str, bool]:
    gates = {}
    for entry in filter(None, text.split(",")):
        name, equals, value = entry.partition("=")
        if not equals:
            raise BadInput("write Name=true or Name=false, separated by commas")
        gates[name.strip()] = parse_bool(value.strip())
    return gates


def resolve_gates(given: Mapping[str, bool]) -> FeatureGates:
    if unknown := sorted(given.keys() - {*_OWN, "AllAlpha", "AllBeta", *_INHERITED.split()}):
        raise BadInput(f"unrecognized feature gate: {shorten(unknown[0], 80)}; the gates are {', '.join(_OWN)}")
    return FeatureGates(
        recovery=given.get("RecoverVolumeExpansionFailure", True),
        annotate_pre_resize=given.get("AnnotateFsResize", given.get("AllBeta", True)),
        release_lease=given.get("ReleaseLeaderElectionOnExit", given.get("AllAlpha", True)),
        attributes_classes=given.get("VolumeAttributesClass", True),
    )
