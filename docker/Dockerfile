# From the repository's root: docker build -f docker/Dockerfile -t dewar .
FROM docker.io/library/debian:bookworm-slim AS build
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
WORKDIR /src
COPY scripts/common.sh scripts/
RUN source scripts/common.sh && install_build_packages && install_packages dpkg-dev file
# Only what CMake reads is copied here, so that a change to another file does not repeat the build.
COPY CMakeLists.txt LICENSE ./
COPY conf conf
COPY storage storage
COPY proto proto
COPY server server
COPY client client
COPY bench bench
RUN source scripts/common.sh && configure build -DDEWAR_TESTS=OFF && build build programs
COPY docs docs
RUN cpack --config build/CPackConfig.cmake -B build

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /src/build/dewar_*.deb /tmp/
# The ids are fixed, so that volumes and devices can be given to them from outside.
RUN groupadd --gid 10001 dewar && useradd --uid 10001 --gid 10001 --home-dir /data dewar \
 && apt-get update -qq && apt-get install -y -qq --no-install-recommends /tmp/dewar_*.deb \
 && rm -rf /tmp/*.deb /var/lib/apt/lists/* /var/cache/apt/* \
 && install -d -o dewar -g dewar /data && chmod 755 /etc/dewar
COPY docker/dewar.conf /etc/dewar/dewar.conf
COPY docker/healthcheck /usr/local/bin/dewar-healthcheck

USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 6379
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["dewar-healthcheck"]
ENTRYPOINT ["dewar-server", "/etc/dewar/dewar.conf"]
