VENV := .venv
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || uv python find --system $(PYTHON_VERSION) 2>/dev/null || echo python3)
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --editable
JASMIN_PREFIX ?= build/jasmin

.PHONY: train test quick test-jasmin benchmark model

train: $(VENV)/has-base
	$(BIN)/python scripts/train.py $(ARGS)

test: $(VENV)/has-test $(VENV)/has-browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

quick: $(VENV)/has-test $(VENV)/has-browser
	$(BIN)/pytest -m "not slow"

# Optional, and requires micromamba. Jasmin needs its own Python version.
test-jasmin: $(VENV)/has-test $(JASMIN_PREFIX)/bin/jasmind.py
	JASMIN_PREFIX=$(abspath $(JASMIN_PREFIX)) $(BIN)/pytest tests/server/test_real_jasmin.py

$(JASMIN_PREFIX)/bin/jasmind.py:
	micromamba create --yes --quiet --prefix $(abspath $(JASMIN_PREFIX)) --channel conda-forge \
	python=3.11 pip rabbitmq-server redis-server
	$(JASMIN_PREFIX)/bin/pip install --quiet jasmin==0.11.1 'setuptools<81'

benchmark: $(VENV)/has-benchmark
	$(BIN)/python benchmarks/speed.py $(ARGS)

# Rebuilds the packaged model. Git keeps every version, so commit one rarely.
model: $(VENV)/has-base
	rm -rf build/teacher build/student
	$(BIN)/spamsift train --preset best --data uci --data builtin --out build/teacher
	$(BIN)/spamsift distill --checkpoint build/teacher --out build/student
	rm -r build/student/report.html src/spamsift/packaged
	mv build/student src/spamsift/packaged

# An environment of another Python version is replaced.
$(VENV)/has-base: pyproject.toml constraints.txt .python-version
	@$(BIN)/python $(CHECK_VERSION) || $(PYTHON) $(CHECK_VERSION) || { \
	echo "spamsift requires Python $(PYTHON_VERSION); install it with 'uv python install $(PYTHON_VERSION)' or from python.org, or set PYTHON=/path/to/python" >&2; exit 1; }
	@$(BIN)/python $(CHECK_VERSION) || $(PYTHON) -m venv --clear $(VENV)
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null
	$(INSTALL) .
	touch $@

$(VENV)/has-test: $(VENV)/has-base
	$(INSTALL) '.[test]'
	touch $@

$(VENV)/has-benchmark: $(VENV)/has-base
	$(INSTALL) '.[peers,serve,dask]'
	touch $@

# The system's Chromium if there is one, else Debian's when running as root, else Playwright's.
$(VENV)/has-browser: | $(VENV)/has-test
	command -v chromium || command -v chromium-browser || command -v google-chrome \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
	|| $(BIN)/playwright install chromium
	touch $@
