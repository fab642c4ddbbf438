PYTHON ?= python3
# Test processes, each with at most one shared control plane. More than the cores, since most tests wait a lot.
JOBS ?= 5
VENV := .venv
BIN := $(VENV)/bin
# uv installs and compiles in parallel. It does not read pip's configuration, so pip is the fallback.
PIP = $(BIN)/python -m pip --disable-pip-version-check
install = $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode $(1) || $(PIP) install $(1)

.PHONY: demo ui test test-fast test-clients test-pods lint simulate simulate-proxy chaos bench install dev pins clean

demo: install
	@$(BIN)/tenantry demo

ui: install
	@$(BIN)/tenantry demo --ui

# Without cached byte code, each process would rewrite the assertions of every test file at each run.
test test-fast: export PYTHONDONTWRITEBYTECODE :=

test: dev
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadgroup --no-loadscope-reorder $(ARGS)

test-fast: dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile tests/unit examples $(ARGS)

# Real controllers behind the proxy, on client-go, Kopf and fabric8.
test-clients: dev $(VENV)/jars/.fetched
	TENANTRY_TEST_JARS=$(abspath $(VENV)/jars) $(BIN)/python -m pytest --numprocesses 3 --dist loadfile tests/clients $(ARGS)

# The image and the chart, on a real kubelet in private namespaces. It needs root.
test-pods: dev
	$(BIN)/python -m tests.pods $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

simulate: dev
	$(BIN)/python -m tests.simulation $(ARGS)

simulate-proxy: dev
	$(BIN)/python -m tests.simulation.proxy $(ARGS)

chaos: dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m bench $(ARGS)

install: $(VENV)/.runtime
dev: $(VENV)/.dev

# Writes the requirements files again from pyproject.toml. `make pins ARGS=--upgrade` moves the versions.
COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make pins" $(ARGS)
pins: $(VENV)/.created
	$(COMPILE) pyproject.toml --group editable -o requirements.txt
	$(COMPILE) pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt
	$(COMPILE) pyproject.toml --no-emit-package py-rattler -c requirements.txt -o deploy/requirements.txt

clean:
	rm -rf $(VENV)

# Debian and Ubuntu take ensurepip out of Python, so there pip comes from their package, unpacked without root.
$(VENV)/.created: requirements-installer.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Tenantry needs Python 3.11 or later: make PYTHON=/path/to/python3.11"; exit 1; }
	@echo "Creating $(VENV)"
	@$(PYTHON) -m venv --clear --without-pip $(VENV)
	@$(BIN)/python -m ensurepip > /dev/null 2>&1 \
		|| { $(BIN)/python -P sandbox/download.py debian $(VENV)/pip python3-pip-whl \
		&& set -- $(VENV)/pip/usr/share/python-wheels/pip-*.whl && $(BIN)/python "$$1/pip" install --quiet "$$1"; }
	@$(PIP) install --quiet -r requirements-installer.txt
	@touch $@

$(VENV)/.runtime: $(VENV)/.created requirements.txt pyproject.toml
	@echo "Installing the pinned dependencies"
	@$(call install,--no-deps -r requirements.txt)
	@$(call install,--quiet --no-deps --no-build-isolation -e .)
	@$(BIN)/python -m compileall -q tenantry/*
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements-dev.txt
	@echo "Installing the test tools"
	@$(call install,--no-deps -r requirements-dev.txt)
	@touch $@

$(VENV)/jars/.fetched: tests/clients/fabric8/pom.xml $(VENV)/.created
	@command -v javac >/dev/null && command -v mvn >/dev/null \
		|| { echo "The fabric8 client needs a JDK, 11 or later, and Maven. On Debian: apt-get install default-jdk-headless maven"; exit 1; }
	@echo "Fetching fabric8's jars"
	@rm -rf $(@D)
	@mvn --batch-mode --quiet --file $< -DoutputDirectory=$(abspath $(@D)) \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	@touch $@

$(VENV)/.bench: $(VENV)/.dev bench/requirements.txt
	@$(call install,-c requirements-dev.txt -r bench/requirements.txt)
	@touch $@
