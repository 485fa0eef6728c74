#!/usr/bin/env bash
# Runs the benchmarks named, or all of them, on an installed wheel. Peers go in a folder outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONDONTWRITEBYTECODE
export BENCH_FOLDER=${BENCH_FOLDER:-${XDG_CACHE_HOME:-$HOME/.cache}/interlock-bench}
mkdir -p "$BENCH_FOLDER"
rm -rf "$BENCH_FOLDER/wheel" "$BENCH_FOLDER/env"
scripts/install-wheel.sh "$BENCH_FOLDER"
.venv/bin/uv pip install --quiet --python "$BENCH_FOLDER/env/bin/python" agent-governance-toolkit-core==5.0.0
[ -d "$BENCH_FOLDER/node_modules" ] || npm install --silent --prefix "$BENCH_FOLDER" \
    cc-safety-net@2.4.5 @openai/codex@0.177.4 @anthropic-ai/sandbox-runtime@0.0.78
if [ ! -d "$BENCH_FOLDER/fastmcp" ]; then
    .venv/bin/uv venv --quiet --python .venv/bin/python "$BENCH_FOLDER/fastmcp"
    .venv/bin/uv pip install --quiet --python "$BENCH_FOLDER/fastmcp/bin/python" fastmcp==4.2.12
fi
export PATH=$BENCH_FOLDER/node_modules/.bin:$BENCH_FOLDER/opa/bin:$PATH
command -v opa >/dev/null || micromamba create --quiet --yes --prefix "$BENCH_FOLDER/opa" -c conda-forge opa=1.17.0

[ $# != 0 ] || set -- hook judging run_true real_work workspace_size api ledger relay gateway dashboard \
    skills chip remote nodes postgres assess autonomy pricing books large_policy large_inbox large_stage
for name in "$@"; do
    printf '\n== %s\n' "$name"
    "$BENCH_FOLDER/env/bin/python" -B "benchmarks/$name.py"
done
