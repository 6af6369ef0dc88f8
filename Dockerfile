# One image for three uses: Beam SDK worker, Dataflow Flex Template launcher, and command line.
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:20230622_RC00 AS launcher

# The SDK's version must equal that of apache-beam in constraints.txt.
FROM apache/beam_python3.11_sdk:2.79.0 AS sdk

FROM python:3.11.9-slim-bookworm

COPY --from=sdk /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /opt/knnscore
COPY pyproject.toml setup.py constraints.txt README.md LICENSE ./
COPY kernels kernels
COPY pipeline pipeline
# pip compiles bytecode as it installs, without which TensorFlow takes several times as long to load.
RUN python -m pip install --no-cache-dir --constraint constraints.txt ".[aws,gcp]" \
    && python -m pip check \
    && cp pipeline/knnscore/flex.py launch_template.py

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/knnscore/launch_template.py

# Runners start workers through this. For the command line, pass --entrypoint knnscore.
ENTRYPOINT ["/opt/apache/beam/boot"]
