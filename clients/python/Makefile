PYTHON := .venv/bin/python
# The oldest that pyproject.toml accepts, and the oldest that can keep a local level.
OLD_REDIS_PYS := 4.6 5.1
OLDEST_DJANGO := Django==4.2.30 django-redis==5.4.0 redis==4.6

.PHONY: test quick spec quick-spec lint bench

test: .venv/installed
	$(PYTHON) -m pytest --quiet
	PYTHONPATH=$(CURDIR)/.venv/oldest-django $(PYTHON) -m pytest --quiet tests/django_tests -k 'not mysql and not busy'

quick: .venv/installed
	$(PYTHON) -m pytest --quiet -k 'not mysql and not busy'

spec: .venv/installed
	../../scripts/with-node.sh $(PYTHON) -m pytest --quiet -c pyproject.toml ../spec

quick-spec: .venv/installed
	../../scripts/with-node.sh $(PYTHON) -m pytest --quiet -c pyproject.toml ../spec -m quick

lint: .venv/installed
	$(PYTHON) -m ruff check --config pyproject.toml . ../spec
	$(PYTHON) -m ruff format --check --config pyproject.toml . ../spec
	$(PYTHON) -m mypy

bench: .venv/installed
	@PYTHONPATH=support $(PYTHON) -m benchmark

.venv/installed: requirements-dev.txt pyproject.toml
	@../../scripts/setup.sh python
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt --editable .
	set -e; for old in $(OLD_REDIS_PYS); do \
	    $(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target .venv/redis-$$old redis==$$old; \
	done
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target .venv/oldest-django $(OLDEST_DJANGO)
	@touch $@
