# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
KERNEL_TESTS := $(wildcard tests/core tests/test_ops.py tests/augment \
                           tests/preprocessing tests/mlp tests/stored tests/fuzz \
                           tests/tabular/test_piecewise.py)
QUICK_TESTS := src/fastnn tests/core/test_network.py tests/core/test_product.py tests/test_ops.py \
               tests/mlp/test_scikit_learn.py tests/mlp/test_losses.py tests/stored \
               tests/preprocessing/test_kernels.py tests/preprocessing/test_scalers.py \
               tests/augment/test_results.py tests/tabular/test_encoder.py \
               tests/export/test_estimators.py

export PYTHONPATH := $(CURDIR)/src

.PHONY: demo test test-quick sanitize fuzz sanitized-build lint docs compare chart asv-quick
.PHONY: build build-native
.NOTPARALLEL:  # pip does not share an environment

demo: build-native
	@echo "Training"
	@$(BIN)/python examples/digits.py

# The main tests of each part, on this CPU's variant. TESTS picks others.
test-quick: build-native $(VENV)/has-test
	$(BIN)/pytest -q $(or $(TESTS),$(QUICK_TESTS))

# Everything on the best variant, then the kernels on the others that this CPU runs.
test: build $(VENV)/has-test $(VENV)/has-torch
	$(BIN)/pytest -q
	for isa in $$($(BIN)/python -c "from fastnn._core import VARIANTS; print(*VARIANTS[1:])"); do \
	    echo "Variant $$isa"; FASTNN_ISA=$$isa $(BIN)/pytest -q $(KERNEL_TESTS) || exit; \
	done

# Bounds checks, AddressSanitizer and UBSan, on the best variant. It takes GCC on Linux. Python is
# not built with them, so their library is preloaded, and C++'s for the packages that throw.
SANITIZED = PYTHONPATH=$(CURDIR)/build/sanitize/lib \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 \
    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6"
CALLS ?= 1000000

sanitize: sanitized-build $(VENV)/has-test
	$(SANITIZED) $(BIN)/pytest -q --capture=sys tests

fuzz: sanitized-build $(VENV)/has-test
	cd tests && $(SANITIZED) $(abspath $(BIN))/python -m fuzz $(CALLS)

sanitized-build: build
	FASTNN_SANITIZE=1 \
	FASTNN_BUILD_ONLY=$$($(BIN)/python -c "from fastnn._core import VARIANT; print(VARIANT)") \
	    $(BIN)/python setup.py -q build --build-base build/sanitize --build-lib build/sanitize/lib

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint src/fastnn/_core/*/*.pyx src/fastnn/_core/*/*.px[di]  # needs pycodestyle on PATH
	$(BIN)/mypy

# The manual as a site. Its pages are copied as they lie here, so that their links hold.
docs: export PATH := $(abspath $(BIN)):$(PATH)
docs: build-native $(VENV)/has-docs
	rm -rf build/pages && mkdir build/pages
	cp -R *.md LICENSE docs examples build/pages
	$(BIN)/mkdocs build --strict
	@echo "To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site"

# ARGS picks sections and cases: make compare ARGS="training -k Adam". torch.compile needs C++.
compare: build $(VENV)/has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
	    $(BIN)/python -m bench.compare $(ARGS)

# Draws the README's chart from the summary in docs/benchmarks.md.
chart: $(VENV)/has-plot
	$(BIN)/python -m bench.compare.chart

# Runs each asv benchmark once, to show that it works. asv would drop PYTHONPATH's folders.
asv-quick: build $(VENV)/has-dev $(VENV)/has-test
	$(BIN)/asv machine --yes > /dev/null
	env -u PYTHONPATH \
	    $(BIN)/asv run --python=same --quick --dry-run --show-stderr --launch-method=forkserver

# The other builds. Each has a folder in build/. TESTS picks the tests.
.PHONY: test-clang test-aarch64 test-windows build-macos test-oldest

# Where Clang's libomp is not installed, this is also the build without OpenMP.
test-clang: $(VENV)/has-test
	CC=clang $(BIN)/python setup.py -q build --build-base build/clang --build-lib build/clang/lib
	export PYTHONPATH=$(CURDIR)/build/clang/lib; \
	for isa in $$($(BIN)/python -c "from fastnn._core import VARIANTS; print(*VARIANTS)"); do \
	    FASTNN_ISA=$$isa $(BIN)/python -c "import fastnn; fastnn.show_config()"; \
	    FASTNN_ISA=$$isa $(BIN)/pytest -q $(or $(TESTS),$(KERNEL_TESTS)) || exit; \
	done

# Emulation is slow, so these reach each kernel in a few minutes.
EMULATED_TESTS := tests/core/test_network.py tests/test_ops.py tests/augment/test_results.py \
                  tests/preprocessing/test_scalers.py tests/tabular/test_piecewise.py \
                  tests/stored tests/fuzz

test-aarch64: $(VENV)/has-base
	.ci/aarch64 $(BIN)/python $(or $(TESTS),$(EMULATED_TESTS))

test-windows: $(VENV)/has-base
	.ci/windows $(BIN)/python $(or $(TESTS),$(KERNEL_TESTS))

build-macos: $(VENV)/has-base
	.ci/macos $(BIN)/python

# The usual build, run on the lowest version that pyproject.toml allows of each dependency, of each
# extra that users install, and of what the tests need.
test-oldest: build
	$(PYTHON) -m venv build/oldest
	$(BIN)/python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	    extras = map(p['optional-dependencies'].get, ['dask', 'onnx', 'skl2onnx', 'plot', 'test']); \
	    print(*sum(extras, p['dependencies']), sep='\n')" | sed 's/>=/==/' > build/oldest/floors.txt
	build/oldest/bin/pip install -q -r build/oldest/floors.txt
	build/oldest/bin/pytest -q $(TESTS)

# An sdist, and from it a wheel for this Python that carries its own OpenMP library. Linux only.
.PHONY: wheel
wheel: $(VENV)/has-wheel
	rm -rf build/wheel
	PYTHONPATH= $(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

# In place, and only what changed. pip would compile everything again for each edit and extra.
build: $(VENV)/has-base
	@echo "Compiling what has changed, for each instruction set. At first this takes a few minutes"
	@$(BIN)/python setup.py -q build_ext --inplace

# The same, for only the variant that this CPU uses.
build-native: $(VENV)/has-base
	@echo "Compiling what has changed, for this CPU. At first this takes about a minute"
	@FASTNN_BUILD_ONLY=native $(BIN)/python setup.py -q build_ext --inplace

# $(call install,EXPRESSION) installs the requirements that EXPRESSION picks from pyproject.toml.
install = $(BIN)/python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb')); \
              print(*$(1), sep='\n')" > $@.txt && \
          $(BIN)/python -m pip install -q --disable-pip-version-check -r $@.txt && touch $@

$(VENV)/has-base: pyproject.toml
	@echo "Installing the dependencies into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c "import pathlib, sysconfig; \
	    pathlib.Path(sysconfig.get_path('purelib'), 'fastnn.pth').write_text('$(CURDIR)/src')"
	@$(call install,p['build-system']['requires'] + p['project']['dependencies'])

$(VENV)/has-%: $(VENV)/has-base
	@echo "Installing the $* extra"
	@$(call install,p['project']['optional-dependencies']['$*'])
