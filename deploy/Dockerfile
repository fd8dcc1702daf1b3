# This file has not been run. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t headrace .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p headrace

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data
COPY --from=build /src/target/release/headrace /usr/local/bin/headrace
USER 10001:10001
ENV HEADRACE_CACHE=/data/cache
ENTRYPOINT ["headrace"]
CMD ["run", "/flow/flow.yaml", "--data-dir", "/data/flow"]
