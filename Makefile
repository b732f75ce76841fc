# Each target sets up what it needs: system packages, a virtual environment, and the build.
PYTHON ?= python3
WERROR ?= OFF

BIN := .venv/bin
PIP := $(BIN)/python -m pip
EDITABLE := PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) install --quiet --no-build-isolation \
    -Cbuild-dir=build -Ccmake.define.TONEARM_WERROR=$(WERROR) --editable
NATIVE := $(wildcard native/*/*.?pp)

.PHONY: demo test test-tensorflow test-dali test-slim test-gpu lint format bench clean
.PRECIOUS: .venv/group-% .venvs/%/ready

demo: .venv/built
	$(BIN)/tonearm demo

test: .venv/built .venv/group-test .venvs/tensorflow/ready
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup

# Only the comparisons with one other program. `make test` skips DALI's and Slim's until then.
test-tensorflow test-dali test-slim: test-%: .venv/built .venv/group-test .venvs/%/ready
	$(BIN)/python -m pytest -q tests/oracles -k '$(subst tensorflow,tensorflow or tf_data,$*)'

# Checks CUDA batches against the CPU's, trains on the GPU, and times it beside PyTorch's loader.
test-gpu: .venv/built .venv/group-test
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'there is no CUDA device'"
	$(BIN)/python -m pytest -q tests/loading/test_device.py
	$(BIN)/tonearm demo
	$(BIN)/python benchmarks/gpu.py $(RECORDS)

lint: .venv/built .venv/group-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE) benchmarks/*.cpp

format: .venv/group-lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format -i $(NATIVE)

bench: .venv/built .venv/group-peer .venvs/tensorflow/ready .venvs/dali/ready
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/floor.py
	$(BIN)/python benchmarks/cold.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/remote.py
	$(BIN)/python benchmarks/ordering.py
	$(BIN)/python benchmarks/packing.py
	$(BIN)/python benchmarks/auditing.py
	$(BIN)/python benchmarks/accuracy.py

clean:
	rm -rf .venv .venvs build benchmarks/data

.venv/ready:
	scripts/system-packages.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet 'pip>=25.1'
	@touch $@

.venv/group-%: pyproject.toml | .venv/ready
	$(PIP) install --quiet --group $*
	@touch $@

.venv/built: .venv/group-build CMakeLists.txt $(wildcard cmake/*) $(NATIVE)
	@echo "Building tonearm and installing PyTorch. The first time, this takes a few minutes."
	$(EDITABLE) '.[train,onnx]'
	@touch $@

# Oracles and peers have environments of their own, so that tonearm's never holds TensorFlow.
.venvs/%/ready: | .venv/ready
	$(PYTHON) -m venv .venvs/$*
	$(PIP) --python .venvs/$*/bin/python install --quiet --no-compile --group $*
	@touch $@
