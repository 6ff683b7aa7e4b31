# Each target installs what it lacks first, system packages too (with sudo, unless you are root).

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT := $(if $(SUDO),sudo -E env "PATH=$$PATH:/usr/sbin:/sbin")

RUN_PACKAGES := git libseccomp2 python3-venv tmux
TEST_PACKAGES := $(RUN_PACKAGES) chromium curl fish gcc gdb git-lfs iproute2 libc6-dev libnss-systemd \
	libwrap0 maven nodejs npm openssh-client pre-commit procps python3-aiohttp redis-tools rpm \
	socat strace systemd systemd-container zsh
VM_PACKAGES := busybox-static e2fsprogs qemu-system-x86
TYPESCRIPT := typescript@7.1.2
PREFIX := /opt/agentd

.PHONY: run test test-slow test-vm soak fuzz bench cluster lint reference install uninstall clean run-setup test-setup \
	test-libraries test-packages test-clis

# Passed in the environment, so that no quote or dollar sign in them is read twice.
run: export AGENTD_DEMO_DIR := $(value DIR)
run: export AGENTD_DEMO_AGENT := $(value AGENT)
run: export AGENTD_DEMO_CMD := $(value CMD)
unexport DIR AGENT CMD
run: run-setup
	@PATH="$(BIN):$$PATH" scripts/run

# In the order of their paths, so that the quick unit tests fill the end.
test: test-setup
	$(AS_ROOT) $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(TESTS)

test-slow: test-setup
	$(AS_ROOT) $(BIN)/pytest -m slow --ignore tests/vm --ignore tests/soak $(TESTS)

soak: test-setup
	$(AS_ROOT) $(BIN)/pytest -m slow -s tests/soak $(TESTS)

# A Temporal server and two daemons with their workers, in a scratch folder, until Ctrl-C.
cluster: .venv/dev
	$(AS_ROOT) $(BIN)/python -m tests.rig.cluster

fuzz: .venv/dev
	@scripts/need-packages $(RUN_PACKAGES) iproute2
	$(BIN)/pip install -q -c constraints.txt -e '.[fuzz]'
	$(AS_ROOT) $(BIN)/pytest -m slow -s tests/fuzz $(TESTS)

test-vm: test-setup
	@scripts/need-packages $(VM_PACKAGES)
	$(AS_ROOT) $(BIN)/pytest -m slow tests/vm

# Rewrite what is generated: the reference pages, the OpenAPI snapshot, the schema's fixture.
reference: .venv/dev
	$(AS_ROOT) $(BIN)/python -m tests.reference

# With the system's Python: everybody has to be able to run agentctl.
install:
	@scripts/need-packages $(RUN_PACKAGES) libnss-systemd
	umask 022 && /usr/bin/python3 -m venv $(PREFIX) && $(PREFIX)/bin/pip install -q -c constraints.txt '.[cluster,console]'
	$(PREFIX)/bin/agentctl install

uninstall:
	$(PREFIX)/bin/agentctl uninstall
	rm -rf $(PREFIX)

bench: .venv/dev
	@scripts/need-packages $(TEST_PACKAGES) bubblewrap ripgrep
	-npm install --silent --ignore-scripts --no-package-lock --prefix .cache/peers $$(cat tests/bench/peers.txt)
	$(AS_ROOT) $(BIN)/python -m tests.bench $(BENCH)

lint: .venv/dev .cache/js/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	.cache/js/node_modules/.bin/tsc

clean:
	rm -rf .venv dist

run-setup: .venv/installed
	@scripts/need-packages $(RUN_PACKAGES)

# Three downloads side by side. First comes what the other two need of apt, which takes a lock.
test-setup:
	@scripts/need-packages $(RUN_PACKAGES) nodejs npm
	@$(MAKE) --no-print-directory -j3 test-libraries test-packages test-clis

test-libraries: .venv/dev
	@$(BIN)/python -m agentd.console.libraries

test-packages:
	@scripts/need-packages $(TEST_PACKAGES)

test-clis:
	@$(AS_ROOT) $(PYTHON) -m tests.rig.clis

# pip compiles no editable package, and neither a session nor another uid can save its bytecode.
.venv/installed: pyproject.toml constraints.txt
	@scripts/need-packages $(RUN_PACKAGES)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "agentd needs Python 3.11 or later: name one with PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[console]'
	$(BIN)/python -m compileall -q agentd
	@touch $@

# The browser libraries too, for their types.
.cache/js/installed: Makefile agentd/console/libraries.py
	@scripts/need-packages nodejs npm
	npm install --silent --ignore-scripts --no-package-lock --prefix $(@D) $(TYPESCRIPT) \
		$$($(PYTHON) -c 'from agentd.console.libraries import *; print(*(x.spec for x in LIBRARIES))')
	@touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@
