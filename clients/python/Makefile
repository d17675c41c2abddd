PYTHON := .venv/bin/python

.PHONY: test lint bench

test: .venv/installed
	$(PYTHON) -m pytest --quiet

lint: .venv/installed
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

bench: .venv/installed
	@PYTHONPATH=support $(PYTHON) -m benchmark

.venv/installed: requirements-dev.txt pyproject.toml
	@../../scripts/setup.sh python
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt --editable .
	@touch $@
