#!/bin/sh
# Tests the mesh in front of a real llama-server. That comes from PATH, or else from conda-forge; its
# model is generated. Both go into .tools. Arguments go to go test.
set -eu

cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools/bin"

scripts/tools.sh envoy
if [ ! -x "$tools/bin/llama-server" ] && ! command -v llama-server >/dev/null; then
	if ! command -v micromamba >/dev/null; then
		echo "test-engine.sh: put llama-server on PATH, or install micromamba and run this again" >&2
		exit 1
	fi
	micromamba create --quiet --yes --prefix "$tools/llama-server" --override-channels --channel conda-forge 'llama.cpp=*=cpu*' >&2
	ln -sf ../llama-server/bin/llama-server "$tools/bin/llama-server"
fi
if [ ! -d "$tools/gguf/gguf" ]; then
	PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --target "$tools/gguf" gguf==0.19.0
fi
PYTHONPATH=$tools/gguf python3 e2e/llama/model.py "$tools/tiny.gguf"

cd e2e
exec go test -tags engine -count=1 -v "$@" ./llama
