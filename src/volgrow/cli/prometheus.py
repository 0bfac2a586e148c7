"""The flags that lead to a Prometheus server, which status, explain, monitor and autoscale share."""

from typing import Annotated

import typer

from volgrow.core.errors import BadInput
from volgrow.workflow.statistics import PrometheusSource

Url = Annotated[
    str | None,
    typer.Option("--prometheus-url", metavar="URL", help="Kubernetes: read statistics here, not from the kubelets."),
]
TokenFile = Annotated[
    str | None, typer.Option("--prometheus-token-file", metavar="FILE", help="A bearer token, read for each query.")
]
CaFile = Annotated[
    str | None, typer.Option("--prometheus-ca-file", metavar="FILE", help="The authority of the server's certificate.")
]
Headers = Annotated[
    list[str] | None,
    typer.Option("--prometheus-header", metavar="NAME:VALUE", help="Such as X-Scope-OrgID:team-a. Repeatable."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--prometheus-label", metavar="NAME=VALUE", help="Read only such series: cluster=prod. Repeatable."),
]


def source(
    url: str | None, token_file: str | None, ca_file: str | None, headers: list[str] | None, labels: list[str] | None
) -> PrometheusSource | None:
    if url is not None:
        return PrometheusSource(
            url=url, token_file=token_file, ca_file=ca_file, headers=tuple(headers or ()), labels=tuple(labels or ())
        )
    if token_file or ca_file or headers or labels:
        raise BadInput("the other --prometheus flags need --prometheus-url")
    return None
