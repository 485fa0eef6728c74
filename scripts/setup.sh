#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and makes the environment in .venv.
# Arguments are more system packages, as PROGRAM:PACKAGE or /FILE:PACKAGE.
set -euo pipefail
cd "$(dirname "$0")/.."

install() {
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing $*"
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# The system's own interpreter, because an unprivileged user must be able to run it too.
find_python() {
    for python in /usr/bin/python3 /usr/bin/python3.1[1-9]; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

missing=()
for need in bwrap:bubblewrap git:git update-ca-certificates:ca-certificates "$@"; do
    [[ $need = /* && -e ${need%:*} ]] || PATH=/usr/bin:/bin:/usr/sbin:/sbin command -v "${need%:*}" >/dev/null ||
        missing+=("${need#*:}")
done
find_python >/dev/null || missing+=(python3 python3-venv)
[ ${#missing[@]} = 0 ] || install "${missing[@]}"
# Ubuntu 22.04's usual Python is 3.10.
find_python >/dev/null || install python3.11 python3.11-venv

stamp=$(cat pyproject.toml requirements/dev.txt | sha256sum)$PWD
if [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ]; then
    echo "Making the environment in .venv"
    "$(find_python)" -m venv --clear .venv
    # The lock is complete. Left to resolve, an old pip takes the newest release of whatever is named with an extra.
    .venv/bin/pip install --quiet --require-hashes --no-deps --no-compile -r requirements/dev.txt
    .venv/bin/pip install --quiet --no-deps --no-build-isolation --editable .
    echo "$stamp" >.venv/stamp
fi
