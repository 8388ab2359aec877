FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/tidegate && /opt/tidegate/bin/pip install --no-cache-dir \
    --constraint /source/constraints.txt "/source[otel]"

FROM python:3.13-slim
COPY --from=build /opt/tidegate /opt/tidegate
ENV PATH=/opt/tidegate/bin:$PATH PYTHONUNBUFFERED=1
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --no-create-home tidegate \
 && install --directory --owner tidegate --mode 0700 /config /state
USER 10001
ENTRYPOINT ["tidegate"]
CMD ["worker"]
