FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /image/bin/sidecar ./cmd/sidecar \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -m 700 /data

FROM scratch
COPY --from=build /image/ /
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV PATH=/bin SIDECAR_CONFIG=/etc/sidecar/sidecar.yaml SIDECAR_STORE_DIR=/data
# There is no VOLUME, which would give each container a new, empty ledger. The sidecar asks for a mount instead.
ENV SIDECAR_REQUIRE_VOLUME=true
HEALTHCHECK --interval=10s --timeout=15s CMD ["sidecar", "health"]
ENTRYPOINT ["sidecar"]
CMD ["serve"]
