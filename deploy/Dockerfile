# From the checkout's root: docker build --file deploy/Dockerfile --tag turnd .

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin turnd && install -D --strip target/release/turnd /out/turnd

FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/turnd /usr/local/bin/turnd
# turnd reads turnd.toml from its working directory, if one is mounted there.
WORKDIR /etc/turnd
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV TURND_LISTEN=0.0.0.0:8080 TURND_LOG_FORMAT=json
EXPOSE 8080
ENTRYPOINT ["turnd"]
CMD ["serve"]
