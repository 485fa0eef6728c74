#!/usr/bin/env bash
# Builds the wheel and installs it in a new environment, with what the lock file pins.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1
.venv/bin/hatchling build --target wheel --directory "$target/wheel" >/dev/null
.venv/bin/python -m venv --without-pip "$target/env"
.venv/bin/uv pip install --quiet --python "$target/env/bin/python" --compile-bytecode --link-mode copy \
    --require-hashes -r requirements/dev.txt
.venv/bin/uv pip install --quiet --python "$target/env/bin/python" --compile-bytecode --link-mode copy \
    --no-deps "$target"/wheel/*.whl
