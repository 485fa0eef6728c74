#!/usr/bin/env bash
# Runs pytest on an installed wheel. Root hides most faults of a sandbox, so root runs the suite as an
# unprivileged user, and only the tests marked `root` itself. Arguments: the marker expression, then pytest's.
set -euo pipefail
cd "$(dirname "$0")/.."
marks=$1
shift

# Not under /tmp, which the sandbox treats differently from the rest of the machine.
parent=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || parent=/var/cache
mkdir -p "$parent"
scratch=$(mktemp -d "$parent/interlock-test.XXXXXX")
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
umask 022
chmod 755 "$scratch"

browser=$(scripts/npm.sh browser axe-core@4.14.1)
scripts/install-wheel.sh "$scratch"
mkdir "$scratch/project" "$scratch/home"
cp -r .dockerignore .github Dockerfile LICENSE ./*.md benchmarks deploy docs examples pyproject.toml requirements scripts src \
    tests "$scratch/project"
[ ! -d ../shared ] || cp -r --no-preserve=mode ../shared "$scratch/shared"
cd "$scratch/project"

# A job in the background ignores Ctrl-C, and so would the commands that tests interrupt.
pytest=(env --default-signal=INT,QUIT -u PYTHONDONTWRITEBYTECODE "INTERLOCK_TEST_BROWSER=$browser" "HOME=$scratch/home" "PATH=$scratch/env/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin"
    pytest -q -n "$(($(nproc) + 1))" --dist worksteal)
if [ "$(id -u)" = 0 ]; then
    "${pytest[@]}" -m "root and ($marks)" "$@" || [ $? = 5 ]
    chown -R nobody:nogroup "$scratch/project" "$scratch/home"
    pytest=(setpriv --reuid=nobody --regid=nogroup --clear-groups env USER=nobody LOGNAME=nobody "${pytest[@]}")
fi
"${pytest[@]}" -m "not root and ($marks)" "$@"
