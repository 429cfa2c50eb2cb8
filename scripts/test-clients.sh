#!/bin/sh
# Runs real Claude Code, Codex and OpenCode through Envoy to the simulator. They are installed from npm
# into .tools, and run in a network namespace that has only loopback, so this needs Linux.
# Arguments go to the test binary, as in -test.run Codex.
set -eu

cd "$(dirname "$0")/.."
clients=$PWD/.tools/clients
packages="node@24.24.0 @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5"

for program in npm unshare ip; do
	if ! command -v "$program" >/dev/null; then
		echo "test-clients.sh: $program is not on PATH" >&2
		exit 1
	fi
done
scripts/tools.sh envoy
if [ "$(cat "$clients/installed" 2>/dev/null)" != "$packages" ]; then
	mkdir -p "$clients"
	# shellcheck disable=SC2086 # a list
	npm install --prefix "$clients" --no-audit --no-fund --save-exact $packages >&2
	echo "$packages" >"$clients/installed"
fi

# Built out here, where Go can still fetch modules.
cd e2e
go test -c -tags clients -o ../bin/clients/test ./clients
cd ..
go build -o bin/clients/prefixmesh ./cmd/prefixmesh
exec unshare --user --map-root-user --net --pid --fork --kill-child --mount-proc \
	sh -c 'ip link set lo up && bin/clients/test -test.v -test.timeout 10m "$@"' sh "$@"
