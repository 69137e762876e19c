PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo pretrained test lint

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	@echo "Installing into .venv (a few minutes; the log is .venv/install.log)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --no-compile --constraint requirements.lock --editable '.[dev]' >.venv/install.log 2>&1 \
		|| { tail -n 20 .venv/install.log; exit 1; }
	@touch $@

demo: setup
	@$(BIN)/kairos demo

pretrained: setup
	$(BIN)/kairos synth --recipe recipes/pretrained-corpus.toml --out out/pretrained/corpus
	$(BIN)/kairos pretrain out/pretrained/corpus --recipe recipes/pretrained.toml --out out/pretrained/run

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
