#!/usr/bin/env bash
# Installs the real agent hosts for tests/hosts outside the checkout, and prints the folder of their programs.
set -euo pipefail
cd "$(dirname "$0")/.."
packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 @github/copilot@1.0.102)

scripts/setup.sh socat:socat zsh:zsh >&2
folder=$(scripts/npm.sh hosts "${packages[@]}")
echo "$folder/node_modules/.bin"
