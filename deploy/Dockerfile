# From the repository's root: docker build -f deploy/Dockerfile -t kmstream .
FROM python:3.11-slim-bookworm AS build
COPY . /src
RUN python3 -m venv /opt/kmstream \
 && /opt/kmstream/bin/pip install --no-cache-dir --only-binary :all: '/src[mqtt,kafka]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/kmstream /opt/kmstream
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin kmstream
RUN install --directory --owner 10001 --group 10001 --mode 700 /var/lib/kmstream

# numba compiles for the processor that it runs on, so its cache lives on the volume.
ENV PATH=/opt/kmstream/bin:$PATH NUMBA_CACHE_DIR=/var/lib/kmstream/kernels
USER 10001:10001
VOLUME /var/lib/kmstream
EXPOSE 9750

# The port opens only when the journal has been replayed.
HEALTHCHECK --interval=10s --timeout=10s --start-period=10m \
  CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9750'); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]

# Arguments follow: a configuration file, or flags. Without a token it refuses to start.
ENTRYPOINT ["kmstream", "serve", "--listen", "0.0.0.0:9750", "--state", "/var/lib/kmstream/state"]
