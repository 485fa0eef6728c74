#!/usr/bin/env bash
# Tells Interlock's story on a scratch repository, with a scratch home. `interlock` and `pytest` are on PATH.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME=$scratch/home INTERLOCK_HOME=$scratch/state
unset INTERLOCK_WORKSPACE GIT_DIR GIT_WORK_TREE
mkdir "$HOME" "$scratch/shop"
cd "$scratch/shop"

# step STATUS COMMAND...: shows the command, runs it, and insists on its exit status.
step() {
    local expected=$1 status=0
    shift
    printf '\n$ %s\n' "$*"
    "$@" 2>&1 || status=$?
    [ "$status" = "$expected" ] || { echo "Expected exit status $expected, got $status." >&2; exit 1; }
}

printf 'def price(net):\n    return net\n' >shop.py
printf 'from shop import price\n\n\ndef test_price():\n    assert price(0) == 0\n' >test_shop.py
printf 'import os, shutil\n\nshutil.rmtree(os.environ.get("BUILD_DIR", "."), ignore_errors=True)\n' >cleanup.py
echo __pycache__ >.gitignore
git init -q
git add .
git -c user.name=Demo -c user.email=demo@example.com commit -qm "Start the shop"
echo "An idea that is not committed yet." >notes.md

step 0 interlock run -- pytest -q
step 0 interlock run -- sed -i s/net/amount/ shop.py
step 75 interlock run --report "$scratch/report.json" -- python cleanup.py
id=$(python -c 'import json, sys; print(json.load(sys.stdin)["id"][:12])' <"$scratch/report.json")
step 0 cat notes.md
step 0 interlock show "$id"
step 0 interlock reject "$id"
step 0 interlock undo
step 0 git status --short
step 0 interlock log
step 0 interlock ledger verify
