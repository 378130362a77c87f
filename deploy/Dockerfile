# Build from the top of the repository: docker build -f deploy/Dockerfile -t varve .

FROM --platform=$BUILDPLATFORM golang:1.26.10-alpine AS build
WORKDIR /src
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/varve \
    -ldflags "-s -w -X github.com/varvelog/varve/base/version.release=$VERSION" ./cmd/varve
RUN mkdir /out/data

# Alpine brings the certificate authorities, and the wget and sleep that health checks and the chart run.
# This stage runs nothing, so it builds for any platform without emulation.
FROM alpine:3.23.7
COPY --from=build /out/varve /usr/local/bin/varve
COPY --from=build --chown=65532:65532 /out/data /var/cache/varve
COPY LICENSE /usr/share/licenses/varve/LICENSE
# The user is a number, because Kubernetes cannot verify that a user name is not root.
USER 65532:65532
ENV VARVE_DATA_DIR=/var/cache/varve
ENV VARVE_LISTEN=0.0.0.0:9092
ENV VARVE_PEER_LISTEN=0.0.0.0:9093
ENV VARVE_HTTP=0.0.0.0:9180
EXPOSE 9092 9093 9180
ENTRYPOINT ["varve"]
CMD ["serve"]
