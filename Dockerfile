FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo install --locked --profile dist --path crates/ferrymq --root /built

FROM debian:trixie-slim
# For the keys of an OAuth 2 provider, and for `ferrymq migrate`.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/bin/ferrymq /usr/local/bin/
# RabbitMQ's image has this user id too, so files that were mounted for it can be read.
RUN useradd --system --uid 999 --user-group --home-dir /var/lib/ferrymq ferrymq \
    && install -d -o ferrymq -g ferrymq -m 700 /var/lib/ferrymq \
    && install -d /etc/rabbitmq/conf.d \
    && ferrymq links /usr/local/bin
ENV FERRYMQ_IMAGE=true FERRYMQ_DATA_DIR=/var/lib/ferrymq RABBITMQ_CONFIG_FILE=/etc/rabbitmq/rabbitmq.conf
USER 999
VOLUME /var/lib/ferrymq
EXPOSE 1883 5672 7670 7676 8888 15672 15674 15675 15692 61613
HEALTHCHECK --interval=10s --start-period=1m CMD ["ferrymq", "health"]
CMD ["ferrymq", "serve"]
