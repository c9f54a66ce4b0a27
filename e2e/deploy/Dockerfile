# Two images for the test cluster: a shell for pods that read, and MinIO. The context holds `minio`.
ARG BUSYBOX=busybox:1.37.0-musl
FROM ${BUSYBOX} AS busybox

FROM scratch AS shell
COPY --from=busybox /bin/busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENV PATH=/bin

FROM shell AS minio
COPY minio /bin/minio
