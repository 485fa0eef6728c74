# One image for gateways and nodes. See docs/operations.md.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git openssh-client python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
WORKDIR /build
COPY . .
RUN deploy/install.sh /opt/interlock

# A release takes its wheel from here, so that it is the one in the image.
FROM scratch AS wheel
COPY --from=build /build/dist/*.whl /

FROM base
RUN groupadd --gid 10001 interlock \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/interlock interlock \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/interlock /srv/workspace
COPY --from=build /opt/interlock /opt/interlock
# The home is inside the volume because a restore swaps it, and a mount point cannot be swapped.
ENV PATH=/opt/interlock/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/var/lib/interlock \
    INTERLOCK_HOME=/var/lib/interlock/home \
    LANG=C.UTF-8
USER 10001:10001
VOLUME /var/lib/interlock
WORKDIR /srv/workspace
EXPOSE 8642 8643
ENTRYPOINT ["interlock"]
CMD ["--help"]
