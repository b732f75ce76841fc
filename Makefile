# Each target sets up what it needs: system packages, a virtual environment, and the build.
PYTHON ?= python3
WERROR ?= OFF
FUZZ_SECONDS ?= 600
APT :=

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# uv compiles no bytecode, so Python must keep its own, or each process compiles PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
UV := $(BIN)/uv --quiet
INSTALL := $(UV) pip install --python .venv
PYTEST := $(BIN)/python -m pytest -q
IN_PARALLEL := -n auto --maxprocesses 8 --dist loadgroup
NATIVE := $(shell find native -name '*.?pp')
ALL_CPP := $(shell find native tests/native benchmarks -name '*.?pp')
FUZZ_TARGETS := framing containers example tensor png jpeg webp targets joins
SANITIZE := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS

.PHONY: demo setup test test-quick test-python test-native test-tensorflow test-dali test-slim test-ultralytics \
    test-gpu test-aarch64 test-address test-thread test-lowest test-install sanitized fuzz fuzzers \
    wheel docs lint format bench bench-setup clean
.PRECIOUS: .venv/group-% .venvs/%/ready

demo: .venv/built
	$(BIN)/tonearm demo

# All that `lint`, `docs` and `test` need. With -j, the downloads overlap the two native builds.
setup: .venv/built sanitized .venvs/tensorflow/ready .venv/group-test .venv/group-lint .venv/group-docs

test: test-native test-python

test-python: .venv/built .venv/group-test .venvs/tensorflow/ready
	$(PYTEST) $(IN_PARALLEL) -m 'not deep_networks'

# Leaves out the sanitizers, and the tests that tests/conftest.py marks as slow.
test-quick: .venv/built .venv/group-test
	$(PYTEST) $(IN_PARALLEL) -m 'not slow'

# Only the comparisons with one other program. `make test` skips DALI's until then.
test-tensorflow test-dali test-ultralytics: test-%: .venv/built .venv/group-test .venvs/%/ready
	$(PYTEST) tests/oracles -k '$(subst tensorflow,tensorflow or tf_data,$*)'

# With the deeper ResNets and VGG, which `make test` leaves out.
test-slim: .venv/built .venv/group-test .venvs/tensorflow/ready
	$(PYTEST) tests/oracles/test_slim.py tests/training/test_slim_golden.py

# Checks CUDA batches against the CPU's, trains on the GPU, and times it beside PyTorch's loader.
test-gpu: .venv/built .venv/group-test
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'there is no CUDA device'"
	$(PYTEST) tests/loading/test_device.py
	$(BIN)/tonearm demo
	$(BIN)/python benchmarks/gpu.py $(RECORDS)

# Builds tests/native in build/$(1), with CMake's options $(2).
native_tests = cmake -S tests/native -B build/$(1) -G Ninja --log-level=WARNING \
    -DTONEARM_WERROR=$(WERROR) $(2) && MAKEFLAGS= cmake --build build/$(1) -- --quiet

# The kernels and the parsers, under ASan and UBSan.
test-native: sanitized build/seeds
	build/sanitized/kernels
	for target in $(FUZZ_TARGETS); do \
	    build/sanitized/$$target build/seeds/$$target $$(ls -d tests/native/found/$$target 2>/dev/null) \
	    || exit; done

sanitized: .venv/group-build
	$(call native_tests,sanitized,-DCMAKE_CXX_FLAGS='$(SANITIZE)')

test-aarch64: .venv/group-build
	scripts/system-packages.sh --apt g++-aarch64-linux-gnu qemu-user
	$(call native_tests,aarch64,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_EXE_LINKER_FLAGS=-static)
	qemu-aarch64 build/aarch64/kernels

# The Python tests of reading and loading, under ASan and UBSan or under TSan.
test-address test-thread: test-%: .venv/built .venv/group-test
	scripts/sanitized-tests.sh $*

# `make -j2 fuzz` runs two at a time. What a target finds is saved in tests/native/found.
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
fuzz-%: fuzzers
	mkdir -p build/corpus/$* tests/native/found/$*
	build/fuzz/$* build/corpus/$* build/seeds/$* -max_total_time=$(FUZZ_SECONDS) -timeout=5 \
	    -max_len=$(if $(filter jpeg containers,$*),16384,4096) -verbosity=0 -print_final_stats=1 -artifact_prefix=tests/native/found/$*/
fuzzers: build/seeds
	scripts/system-packages.sh --apt clang libclang-rt-dev
	$(call native_tests,fuzz,-DCMAKE_CXX_COMPILER=clang++ -DTONEARM_LIBFUZZER=ON \
	    -DCMAKE_CXX_FLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link')

build/seeds: tests/native/fuzz/seeds.py .venv/built
	$(BIN)/python $< $@
	@touch $@

# An sdist, and from it a wheel that carries its codecs. Linux only.
wheel: .venv/group-release
	rm -rf dist
	$(BIN)/python -m build --outdir dist/plain
	$(BIN)/auditwheel repair --wheel-dir dist dist/plain/*.whl
	mv dist/plain/*.tar.gz dist
	rm -r dist/plain

test-install: wheel
	scripts/check-install.sh $(BIN)/python $(CURDIR)/dist/*.whl
	scripts/check-install.sh $(BIN)/python $(CURDIR)/dist/*.tar.gz
	scripts/check-install.sh $(BIN)/python git+file://$(CURDIR)

# With the oldest release of each dependency that pyproject.toml allows.
test-lowest: .venv/bin/uv
	# Twice, since the extras need a newer NumPy than the core does. Ray's pyarrow must suit it.
	for wanted in . '.[train,onnx,coco,tiff,ray,s3,http,hf]'; do \
	    uv venv --quiet --clear --python $(PYTHON) .venvs/lowest && \
	    uv pip install --quiet --python .venvs/lowest --resolution lowest-direct "$$wanted" && \
	    uv pip install --quiet --python .venvs/lowest --group test-basic 'pyarrow<22' && \
	    .venvs/lowest/bin/python -m pytest -q $(IN_PARALLEL) || exit; done

# A searchable site. A broken link fails it, and so does a page that docs/index.md does not list.
docs: .venv/group-docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

lint: .venv/built .venv/group-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(ALL_CPP)

format: .venv/built .venv/group-lint
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	@$(BIN)/clang-format -i $(ALL_CPP)
	$(BIN)/python scripts/reference.py > docs/reference.md
	$(BIN)/python tests/test_public_surface.py

bench-setup: .venv/built .venv/group-peer .venvs/tensorflow/ready .venvs/dali/ready .venvs/ffcv/ready \
    .venvs/turboloader/ready .venvs/ultralytics/ready

# `make bench PHOTOS=folder`. benchmarks/README.md lists the other inputs.
bench: bench-setup
	for script in loading mosaic buckets_and_mixes containers large_set floor serial cold remote \
	    ordering memory packing growth auditing accuracy tasks; do \
	    $(BIN)/python benchmarks/$$script.py || exit; done
	$(BIN)/python benchmarks/auditing.py growth

clean:
	rm -rf .venv .venvs build dist benchmarks/data

.venv/bin/uv:
	scripts/system-packages.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/group-%: pyproject.toml | .venv/bin/uv
	$(INSTALL) --group $*
	@touch $@

.venv/built: .venv/group-build CMakeLists.txt $(wildcard cmake/*) $(NATIVE)
	@echo "Building tonearm and installing PyTorch. The first time, this takes a few minutes."
	$(INSTALL) --no-build-isolation-package tonearm --reinstall-package tonearm -Cbuild-dir=build/module \
	    -Ccmake.define.TONEARM_WERROR=$(WERROR) --editable '.[train,onnx,coco,tiff]'
	@touch $@

# One installation at a time can change .venv, and the one that compiles should go first.
.venv/group-test .venv/group-lint .venv/group-docs .venv/group-peer: | .venv/built

# Oracles and peers have environments of their own, so that tonearm's never holds TensorFlow.
.venvs/%/ready: | .venv/bin/uv
	$(if $(APT),scripts/system-packages.sh --apt $(APT))
	$(UV) venv --clear --python $(BIN)/python .venvs/$*
	$(UV) pip install --python .venvs/$* --group $*
	@touch $@

# FFCV is built from source.
.venvs/ffcv/ready: APT := pkg-config libopencv-dev libturbojpeg0-dev
