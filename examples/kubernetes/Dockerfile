# From the repository's root: docker build -f examples/kubernetes/Dockerfile -t hamipy:0.2.0 .
FROM python:3.12-bookworm AS build
WORKDIR /source
COPY pyproject.toml setup.py build_ext.py MANIFEST.in README.md LICENSE ./
COPY csrc csrc
COPY hamipy hamipy
# cuda-bindings 13 needs driver 580 or later; 12.9 works on the older ones too.
RUN python -m venv /opt/hamipy \
 && /opt/hamipy/bin/pip install --no-cache-dir ".[kubernetes]" "cuda-bindings==12.9.*"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/hamipy /opt/hamipy
ENV PATH=/opt/hamipy/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["hamipy"]
CMD ["--help"]
