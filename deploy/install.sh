#!/usr/bin/env bash
# Builds the wheel in dist/, and installs it in the environment TARGET with the versions that the lock file pins.
set -euo pipefail
target=$(realpath -m "${1:?usage: install.sh TARGET}")
cd "$(dirname "$0")/.."
lock=requirements/dev.txt
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
umask 022

python3 -m venv "$tools"
sed -n '/^uv==/,/# via/p' "$lock" >"$tools/uv.txt"
"$tools/bin/pip" install --quiet --no-cache-dir --require-hashes -r "$tools/uv.txt"
uv=("$tools/bin/uv" --quiet --no-cache)

rm -f dist/interlock-*.whl
"${uv[@]}" build --python "$tools/bin/python" --wheel --build-constraints "$lock" --require-hashes
python3 -m venv --without-pip "$target"
"${uv[@]}" pip install --python "$target/bin/python" --compile-bytecode --link-mode copy --no-build \
    --constraints "$lock" --reinstall-package interlock dist/interlock-*.whl
