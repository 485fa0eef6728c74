#!/usr/bin/env bash
# Installs the linters for tests/deploy outside the checkout, and prints the folder of their programs.
set -euo pipefail
cd "$(dirname "$0")/.."
packages=(actionlint=1.7.12 cosign=3.0.4 docker-compose=5.5.1 shellcheck=0.11.0)

parent=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || parent=/var/cache
folder=$parent/interlock-linters
if [ "$(cat "$folder/stamp" 2>/dev/null)" != "${packages[*]}" ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba to get ${packages[*]}." >&2; exit 1; }
    umask 022
    rm -rf "$folder"
    micromamba create --yes --quiet --always-copy --prefix "$folder" --override-channels --channel conda-forge \
        "${packages[@]}" >&2
    echo "${packages[*]}" >"$folder/stamp"
fi
echo "$folder/bin"
