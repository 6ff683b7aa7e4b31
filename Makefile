# Each target installs what it lacks first, system packages too (with sudo, unless you are root).

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := $(if $(SUDO),sudo -E env "PATH=$$PATH:/usr/sbin:/sbin")

RUN_PACKAGES := git libseccomp2 python3-venv tmux
TEST_PACKAGES := $(RUN_PACKAGES) chromium curl gcc gdb iproute2 libc6-dev nodejs npm \
	openssh-client openssh-server socat strace systemd systemd-container

.PHONY: run test lint test-slow clean run-setup test-setup

# Passed in the environment, so that no quote or dollar sign in them is read twice.
run: export AGENTD_DEMO_DIR := $(value DIR)
run: export AGENTD_DEMO_AGENT := $(value AGENT)
run: export AGENTD_DEMO_CMD := $(value CMD)
unexport DIR AGENT CMD
run: run-setup
	@PATH="$(BIN):$$PATH" scripts/run

test: test-setup
	$(AS_ROOT) $(BIN)/pytest -n 3 --dist loadfile $(TESTS)

test-slow: test-setup
	$(AS_ROOT) $(BIN)/pytest -m slow $(TESTS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv dist

run-setup: .venv/installed
	@scripts/need-packages $(RUN_PACKAGES)

test-setup: .venv/dev
	@scripts/need-packages $(TEST_PACKAGES)
	$(AS_ROOT) $(BIN)/python -m tests.rig.clis

.venv/installed: pyproject.toml constraints.txt
	@scripts/need-packages $(RUN_PACKAGES)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "agentd needs Python 3.11 or later: name one with PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@
