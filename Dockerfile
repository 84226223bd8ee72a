# One image holds the server and the bootstrap cluster, so that their versions cannot differ.
# For the cluster: docker run --entrypoint thawline-cluster IMAGE --help
FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        clang cmake libclang-dev libcurl4-openssl-dev libssl-dev pkg-config zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep RocksDB and the other dependencies from being compiled again.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --workspace \
    && install --strip target/release/thawline target/release/thawline-cluster /usr/local/bin/

# The chart's hooks need a shell and `sleep`.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates libcurl4 libssl3 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 thawline \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/thawline --no-log-init thawline \
    && install --directory --owner 10001 --group 10001 /var/lib/thawline
COPY --from=build /usr/local/bin/thawline /usr/local/bin/thawline-cluster /usr/local/bin/
COPY LICENSE /usr/share/doc/thawline/LICENSE
USER 10001:10001
WORKDIR /var/lib/thawline
EXPOSE 8470
ENTRYPOINT ["thawline"]
# Listening beyond loopback needs a key: set THAWLINE_ADMIN_KEY.
CMD ["serve", "--listen", "0.0.0.0:8470", "--data-dir", "/var/lib/thawline/data"]
