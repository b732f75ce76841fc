# Each target sets up what it needs: system packages, a virtual environment, and the build.
PYTHON ?= python3
WERROR ?= OFF

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
NATIVE := $(wildcard native/*/*.?pp)

.PHONY: demo test lint format bench tensorflow dali clean

demo: .venv/built
	$(BIN)/tonearm demo

test: .venv/built .venv/group-test tensorflow
	$(BIN)/python -m pytest -q

lint: .venv/built .venv/group-lint .venv/group-test
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/group-lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format -i $(NATIVE)

bench: .venv/built .venv/group-peer tensorflow dali
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/packing.py

clean:
	rm -rf .venv .venvs build benchmarks/data

.venv/ready:
	scripts/system-packages.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	@touch $@

.PRECIOUS: .venv/group-%
.venv/group-%: pyproject.toml | .venv/ready
	$(INSTALL) --group $*
	@touch $@

.venv/built: .venv/group-build CMakeLists.txt $(wildcard cmake/*) $(NATIVE)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(INSTALL) --no-build-isolation --editable . \
	    -Cbuild-dir=build -Ccmake.define.TONEARM_WERROR=$(WERROR)
	@touch $@

# Oracles and peers have environments of their own, so that tonearm's never holds TensorFlow.
tensorflow dali: %: .venvs/%/ready

.venvs/%/ready: | .venv/ready
	$(PYTHON) -m venv .venvs/$*
	$(BIN)/python -m pip --python .venvs/$*/bin/python install --quiet --group $*
	@touch $@
