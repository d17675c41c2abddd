REDIS_SERVER ?= redis-server
CACHEGUARD_LIB ?= $(abspath ../target/release/libcacheguard.so)
export REDIS_SERVER CACHEGUARD_LIB

PYTHON := .venv/bin/python
PIP_INSTALL := $(PYTHON) -m pip install --quiet --disable-pip-version-check

.PHONY: test-demo lint demo server

test-demo: .venv/dev-installed server
	@../scripts/setup.sh postgresql
	$(PYTHON) -m pytest --quiet

lint: .venv/dev-installed
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

demo: .venv/installed server
	@PYTHONPATH=../clients/python/support $(PYTHON) -m demo $(DEMO_ARGS)

server:
	@../scripts/setup.sh server

.venv/installed: requirements.txt
	@../scripts/setup.sh python
	python3 -m venv .venv
	$(PIP_INSTALL) -r requirements.txt --editable ../clients/python
	@touch $@

.venv/dev-installed: requirements-dev.txt .venv/installed
	$(PIP_INSTALL) -r requirements-dev.txt
	@touch $@
