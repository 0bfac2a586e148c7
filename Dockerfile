# The resizer and the autoscaler. The built-in driver needs filesystem tools, which this image leaves out.
FROM python:3.13-slim AS build
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv --without-pip /opt/volgrow \
 && python -m pip --python /opt/volgrow/bin/python install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/volgrow /opt/volgrow
# Some manifests name external-resizer's program by its path.
RUN ln -s /opt/volgrow/bin/csi-resizer /csi-resizer
ENV PATH=/opt/volgrow/bin:$PATH
# The base image has no bytecode for the standard library, and compiling it would more than double every start.
RUN python -c "import uvloop, volgrow.resizer.main, volgrow.resizer.sidecar, volgrow.resizer.metrics, volgrow.service.http"
USER 65532:65532
ENTRYPOINT ["csi-resizer"]
