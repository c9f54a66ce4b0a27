# Larder's one image: a static binary and CA certificates.
# With PARTS=prebuilt, the context holds those two files and nothing is compiled (see scripts/image).
ARG PARTS=source

FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .
RUN scripts/build /larder && cp /etc/ssl/certs/ca-certificates.crt /

FROM scratch AS prebuilt
LABEL dev.larder.stage=prebuilt
COPY larder ca-certificates.crt /

FROM ${PARTS} AS parts

FROM scratch
COPY --from=parts /ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=parts /larder /larder
ENTRYPOINT ["/larder"]
