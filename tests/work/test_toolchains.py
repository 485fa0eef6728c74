"""Installs and builds give the same results bare and staged, and a second one finds a warm cache."""

import pytest

PYPROJECT = (
    """printf '[project]\\nname = "app"\\nversion = "1"\\ndependencies = ["tiny"]\\n' > pyproject.toml"""
)
PACKAGE = """echo '{"name": "app", "dependencies": {"tiny": "1"}, "scripts": {"build": "tiny > out"}}' > package.json"""
CRATE = """
cargo init -q
echo 'tiny = { version = "1", registry = "local" }' >> Cargo.toml
echo 'fn main() { println!("{}", tiny::N) }' > src/main.rs
"""
MODULE = """
go mod init app
printf 'package main\\nimport ("fmt"; "tiny.test")\\nfunc main() { fmt.Println(tiny.N) }\\n' > main.go
"""
MAKEFILE = r"""
for n in 1 2 3; do echo "int f$n(void) { return $n; }" > f$n.c; done
echo 'int main(void) { return 0; }' > app.c
printf 'app: app.o f1.o f2.o f3.o\nclean:\n\trm app *.o\n' > Makefile
"""


def downloads(index, suffix):
    """One bare and one staged, if the second install of each found it in the cache."""
    return sum(path.endswith(suffix) for path in index.seen)


def test_pip(same, index):
    install = (
        "python -m venv --clear --without-pip .venv && pip --python .venv install -q tiny && .venv/bin/tiny"
    )
    same("echo .venv > .gitignore", install, install, needs=["pip"], varying=["__pycache__"])
    assert downloads(index, ".whl") == 2


def test_uv(same, index):
    steps = "uv sync", "rm -r .venv; uv run tiny", "uv tool run tiny"
    same(PYPROJECT, *steps, needs=["uv"], varying=["__pycache__"])


@pytest.mark.parametrize("tool", ["npm", pytest.param("pnpm", marks=pytest.mark.slow)])
def test_node(same, index, tool):
    install = f"{tool} install --silent"
    steps = f"{install} && {tool} run build", f"rm -r node_modules; {install} --offline"
    project = same(PACKAGE, *steps, needs=[tool], varying=[".modules.yaml", "workspace-state"])
    assert ((project / "out").read_text(), downloads(index, ".tgz")) == ("7\n", 2)


@pytest.mark.slow
def test_cargo(same, index):
    same(CRATE, "cargo run", "cargo clean; cargo run --offline", needs=["cargo"], varying=["incremental"])
    assert downloads(index, ".crate") == 2


@pytest.mark.slow
def test_go(same, index):
    same(MODULE, "go mod tidy", "GOPROXY=off go run .", needs=["go"])
    assert downloads(index, ".zip") == 2


def test_make(same):
    same(MAKEFILE, "make -s -j4 && ./app", "make", "touch f2.c; make", "make clean", needs=["make", "cc"])


@pytest.mark.slow
def test_ccache(same):
    build = "make -s -j4 CC='ccache cc'"
    project = same(MAKEFILE, build, f"make clean; {build}", needs=["make", "cc", "ccache"])
    assert "direct_cache_hit\t4\n" in project.lands("ccache --print-stats").out
