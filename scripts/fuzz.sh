#!/usr/bin/env bash
# Fuzzes the parsers with atheris, one at a time, and fails if it finds anything.
# Arguments are targets with their seconds of CPU, such as shell:600. Without any, all run for five minutes in all.
set -euo pipefail
cd "$(dirname "$0")/.."
package=atheris==3.0.0
[ $# != 0 ] || set -- shell:130 policy:60 scrubbing:40 mcp:25 notes:20 envelope:20 amounts:5

parent=${XDG_CACHE_HOME:-$HOME/.cache}
[ "$(id -u)" != 0 ] || parent=/var/cache
folder=$parent/interlock-fuzz
stamp="$package $(.venv/bin/python -V)"
if [ "$(cat "$folder/stamp" 2>/dev/null)" != "$stamp" ]; then
    rm -rf "$folder"
    .venv/bin/pip install --quiet --target "$folder" "$package"
    echo "$stamp" >"$folder/stamp"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0
for each; do
    name=${each%:*}
    code=0
    PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}src:tests:$folder nice .venv/bin/python -P scripts/fuzz.py \
        "$name" "${each#*:}" "$scratch" 2>"$scratch/log" | tee "$scratch/report" || code=$?
    # Without a report the process itself has died, and the log says why.
    [ -s "$scratch/report" ] || { tail -n 40 "$scratch/log" >&2; code=1; }
    [ "$code" = 0 ] || status=1
done
exit "$status"
