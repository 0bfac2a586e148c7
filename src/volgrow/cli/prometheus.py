"""The flags that lead to a Prometheus server, which status, explain, monitor and autoscale share."""

from typing import Annotated

import typer

from volgrow.workflow.statistics import prometheus_source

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

source = prometheus_source
