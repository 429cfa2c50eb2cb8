# docker build --build-arg VERSION=v0.1.0 -t registry.example.com/prefixmesh:v0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/prefixmesh ./cmd/prefixmesh \
    && mkdir /out/store

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/prefixmesh /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/store /var/lib/prefixmesh
USER 65532:65532
ENV PREFIXMESH_STORE=/var/lib/prefixmesh
ENTRYPOINT ["/usr/local/bin/prefixmesh"]
CMD ["serve"]
