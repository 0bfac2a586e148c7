# The resizer, the autoscaler and the monitor. The built-in driver needs filesystem tools, which this image leaves out.
ARG BASE=python:3.13-slim

FROM $BASE AS build
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv --without-pip /opt/volgrow \
 && python -m pip --python /opt/volgrow/bin/python install --no-cache-dir --constraint constraints.txt .

FROM $BASE
# For `volgrow migrate --image`, which keeps file flags with lsattr and chattr.
RUN command -v rsync \
 || (apt-get update && apt-get install --yes --no-install-recommends e2fsprogs rsync && rm -r /var/lib/apt/lists/*)
COPY --from=build /opt/volgrow /opt/volgrow
# Some manifests name external-resizer's program by its path.
RUN ln -s /opt/volgrow/bin/csi-resizer /csi-resizer
ENV PATH=/opt/volgrow/bin:$PATH
# The base image has no bytecode for the standard library, and compiling it would more than double every start.
RUN python -c "import encodings.idna, pkgutil, uvloop, volgrow; \
[__import__(module.name) for module in pkgutil.walk_packages(volgrow.__path__, 'volgrow.')]"
# No USER, as in external-resizer's image: most drivers open their socket to root alone. Any other user works too.
ENTRYPOINT ["csi-resizer"]
