BIN := .venv/bin
TEST_TOOLS := strace:strace patch:patch setpriv:util-linux ps:procps curl:curl ssh:openssh-client gpg:gnupg cc:gcc /usr/include/stdio.h:libc6-dev openssl:openssl pip:python3-pip spin:spin chromium:chromium pg_lsclusters:postgresql

.PHONY: demo test test-full guards fuzz lint fix lock bench setup

demo: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo.sh

test: lint
	scripts/setup.sh $(TEST_TOOLS)
	scripts/test.sh "not slow" $(ARGS)

test-full: lint
	scripts/setup.sh $(TEST_TOOLS) notify-send:libnotify-bin dbus-daemon:dbus-daemon systemd-analyze:systemd ip:iproute2 \
		xz:xz-utils pipx:pipx go:golang-go /usr/share/gocode/src/golang.org/x/mod/go.mod:golang-golang-x-mod-dev
	conformance=$$(scripts/conformance.sh) || echo "No MCP conformance suite, so its tests will skip." >&2; \
		linters=$$(scripts/linters.sh) || echo "No linters, so their tests will skip." >&2; \
		model=$$(scripts/model.sh) || echo "No model, so its tests will skip." >&2; \
		hosts=$$(scripts/hosts.sh) && \
		INTERLOCK_TEST_COLD=1 INTERLOCK_TEST_HOSTS=$$hosts INTERLOCK_CONFORMANCE=$$conformance \
		INTERLOCK_TEST_LINTERS=$$linters INTERLOCK_TEST_MODEL=$$model scripts/test.sh "slow or not slow" $(ARGS)

guards: setup
	scripts/setup.sh $(TEST_TOOLS)
	scripts/test.sh "slow or not slow" tests/guards $(ARGS)

fuzz: setup
	scripts/fuzz.sh $(ARGS)

lint: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fix: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: setup
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--generate-hashes --no-header --output-file requirements/dev.txt

bench:
	scripts/setup.sh cc:gcc /usr/include/stdio.h:libc6-dev npm:npm rg:ripgrep socat:socat wrk:wrk chromium:chromium time:time pg_lsclusters:postgresql
	benchmarks/run.sh $(ARGS)

setup:
	@scripts/setup.sh
