#!/bin/sh
# Builds static binaries, and leaves an archive for each platform and their SHA256SUMS in dist/, or in $DIST.
#
#   scripts/release.sh v0.1.0                 # Linux and macOS, amd64 and arm64
#   scripts/release.sh v0.1.0 linux/amd64
set -eu

case ${1:-} in
"" | -* | *[!0-9A-Za-z.+_-]*)
	echo "usage: release.sh VERSION [OS/ARCH...], with a version such as v0.1.0" >&2
	exit 2
	;;
esac
version=$1
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${DIST:=$root/dist}"
dist=$(cd "$DIST" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root"
export GOFLAGS="-trimpath ${GOFLAGS:-}"

for platform; do
	name=prefixmesh_${version}_${platform%/*}_${platform#*/}
	mkdir -p "$work/$name/envoy" "$work/$name/policy"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
		go build -ldflags "-s -w -X main.version=$version" -o "$work/$name/prefixmesh" ./cmd/prefixmesh
	find . -maxdepth 1 \( -name README.md -o -name 'LICENSE*' \) -exec cp {} "$work/$name" \;
	cp -R docs k8s "$work/$name"
	cp envoy/*.yaml "$work/$name/envoy"
	cp policy/schema.json "$work/$name/policy"
	tar -czf "$dist/$name.tar.gz" -C "$work" "$name"
	echo "$dist/$name.tar.gz"
done

cd "$dist"
shasum -a 256 "prefixmesh_${version}_"*.tar.gz >SHA256SUMS
