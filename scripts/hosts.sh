#!/usr/bin/env bash
# Installs the real agent hosts for tests/hosts outside the checkout, and prints the folder of their programs.
set -euo pipefail
cd "$(dirname "$0")/.."
packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0)

scripts/setup.sh socat:socat zsh:zsh >&2
parent=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || parent=/var/cache
folder=$parent/interlock-hosts
if [ "$(cat "$folder/stamp" 2>/dev/null)" != "${packages[*]}" ]; then
    command -v npm >/dev/null || scripts/setup.sh npm:npm >&2
    umask 022
    mkdir -p "$folder"
    npm install --prefix "$folder" --no-audit --no-fund --no-update-notifier "${packages[@]}" >&2
    echo "${packages[*]}" >"$folder/stamp"
fi
echo "$folder/node_modules/.bin"
