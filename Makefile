# Tests that replay real traffic run when this folder exists.
PREFIXMESH_DATA ?= $(wildcard ../shared/data)
export PREFIXMESH_DATA := $(abspath $(PREFIXMESH_DATA))
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# As in a release, so that the tests and the release share one build cache.
export CGO_ENABLED := 0
DATA_TAG := $(if $(PREFIXMESH_DATA),realdata)

.PHONY: build test lint test-go test-e2e test-race test-fleet test-clients test-engine bench release

build:
	go build -o bin/prefixmesh ./cmd/prefixmesh

# Everything that CI runs. It installs the programs that it needs.
test: lint test-go test-e2e

lint:
	scripts/tools.sh golangci-lint
	go vet ./...
	golangci-lint run ./...
	cd e2e && golangci-lint run --config ../.golangci.yml ./...

test-go:
	scripts/tools.sh valkey-server chromium prometheus promtool
	go test -tags "integration $(DATA_TAG)" ./...

test-e2e:
	scripts/tools.sh envoy valkey-server etcd kube-apiserver kubectl
	cd e2e && go test -count=1 -p 1 -tags "$(DATA_TAG)" ./...

test-race:
	CGO_ENABLED=1 go test -race ./...

test-fleet:
	scripts/tools.sh envoy valkey-server
	cd e2e && go test -count=1 -timeout 30m -v -run Fleet ./fleet -full

test-clients:
	scripts/test-clients.sh

test-engine:
	scripts/test-engine.sh

# BENCH picks benchmarks, and BENCH_FLAGS takes -peer, -rounds and -soak. See docs/performance.md.
BENCH ?= .
bench:
	scripts/tools.sh envoy valkey-server
	cd e2e && go test -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime 1x ./bench $(BENCH_FLAGS)
	go test -run '^$$' -bench '$(if $(filter .,$(BENCH)),Ops,$(BENCH))' -benchtime 200ms ./shaping

release:
	scripts/release.sh
