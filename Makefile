# Every target sets up what it needs, in $(VENV) and build/. docs/testing.md describes them.

PYTHON ?= python3
VENV ?= .venv
# Installed only if $(PYTHON) has no torch. The wheel itself takes any torch from 2.10.
TORCH ?= torch==2.13.0
# GPU targets, or `cuda` for one wheel with every NVIDIA target.
WHEELS ?= sm90 gfx942 gfx950
# Passed on to the program that a target runs: make demo ARGS="--scores scores.pt"
ARGS ?=

# What is installed here runs here, so it is built for this machine's GPU.
export TORCH_CUDA_ARCH_LIST ?= native

BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
PIP_INSTALL := $(RUN) python -m pip install --quiet --no-warn-conflicts
UV_INSTALL := $(RUN) uv pip install --quiet --no-cache --system-certs --python $(BIN)/python
CONDA_CREATE := micromamba create --quiet --yes --channel conda-forge
STUB := $(RUN) python tests/helpers/wheels/stub_missing_libraries.py
TESTABLE := $(VENV)/installed $(VENV)/group-test
OTHER_TORCHES := $(shell grep -o '^[0-9.]*' tests/wheels/torches.txt)
BUILD_INPUTS := CMakeLists.txt pyproject.toml setup.py build_scripts csrc python/dsa_kernels
BUILD_VARIABLES := DSA_KERNELS_PLATFORM DSA_KERNELS_SANITIZE TORCH_CUDA_ARCH_LIST AMDGPU_TARGET \
                   CXX CUDACXX CUDA_HOME ROCM_PATH ROCM_HOME HIP_CLANG_PATH

.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: demo test test-exhaustive test-all lint lint-ci bench tools wheels release-wheels
.PHONY: test-wheels test-amd model-amd test-asan bench-sglang test-sglang test-vllm sanitize soak
.PHONY: bench-vllm validate clean FORCE

demo: $(VENV)/installed
	$(RUN) python -m dsa_kernels $(ARGS)

test: $(TESTABLE)
	$(RUN) python -m pytest -m "not exhaustive" $(ARGS)

test-exhaustive: $(TESTABLE)
	$(RUN) python -m pytest -m exhaustive $(ARGS)

test-all: $(TESTABLE)
	$(RUN) python -m pytest $(ARGS)

lint: $(VENV)/group-lint
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	find csrc tests -regex '.*\.\(cc\|cu\|cuh\|h\)' | $(RUN) xargs clang-format --dry-run --Werror

lint-ci: build/actionlint/ready
	PATH="$(abspath build/actionlint/bin):$$PATH" actionlint
	build/actionlint/bin/shellcheck .ci/run build_scripts/*.sh tests/integrations/*/releases/run.sh

bench: $(VENV)/installed
	$(RUN) python -m benchmarks $(ARGS)

# Each times the server and the wheel that $(PYTHON) has installed.
bench-sglang bench-vllm:
	$(PYTHON) -m benchmarks.engine --server $(@:bench-%=%) $(ARGS)

# After this, no target installs into $(VENV), so two can run at once.
tools: $(TESTABLE) $(VENV)/group-lint $(VENV)/group-release $(VENV)/group-test-wheels

wheels: $(VENV)/group-build $(VENV)/group-release
	$(RUN) python -m build_scripts.build_wheel $(WHEELS)

release-wheels: $(VENV)/group-build $(VENV)/group-release
	$(RUN) python -m build_scripts.build_wheel --release $(WHEELS)

test-wheels: $(TESTABLE) $(OTHER_TORCHES:%=build/torch-%/ready) build/aarch64/ready \
             build/gcc-13/ready build/oldest-cmake/ready build/hip-runtime/ready \
             build/amd-llvm-7.2/ready build/amd-llvm-10/ready release-wheels
	$(RUN) python -m pytest tests/wheels $(ARGS)

test-amd: WHEELS := gfx942 gfx950
test-amd: $(TESTABLE) build/triton/ready wheels
	$(RUN) PYTHONPATH=build/triton TRITON_CACHE_DIR=build/triton/cache python -m pytest tests/amd $(ARGS)

model-amd: WHEELS := gfx942 gfx950
model-amd: $(TESTABLE) wheels
	$(RUN) PYTHONPATH=.:tests python tests/amd/cycles.py $(ARGS)

test-asan: $(TESTABLE)
	$(RUN) bash build_scripts/test_under_sanitizers.sh $(ARGS)

test-sglang: $(TESTABLE)
	$(RUN) bash tests/integrations/sglang/releases/run.sh $(ARGS)

test-vllm: $(TESTABLE)
	$(RUN) bash tests/integrations/vllm/releases/run.sh $(ARGS)

sanitize: $(TESTABLE)
	$(RUN) PYTHONPATH=.:tests python tests/stress/sanitize.py $(ARGS)

soak: $(TESTABLE)
	$(RUN) PYTHONPATH=.:tests python tests/stress/soak.py $(ARGS)

# Tests and times the wheel that $(PYTHON) has installed, on this machine's GPU, and writes
# build/validation.md. It compiles none of our code.
validate:
	$(PYTHON) -c 'from importlib.metadata import version; version("dsa-kernels")'
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU")'
	$(PYTHON) -m build_scripts.create_venv build/validate "$(TORCH)"
	build/validate/bin/python -m pip install --quiet --group test
	build/validate/bin/python -m benchmarks.validate $(ARGS)

clean:
	rm -rf build dist python/*.egg-info python/dsa_kernels/*.so

$(VENV)/created:
	$(PYTHON) -m build_scripts.create_venv "$(VENV)" "$(TORCH)"
	touch $@

# PyPI's torch with the CUDA runtime of either major version, but none of NVIDIA's other libraries.
build/torch-%/ready: | $(VENV)/group-test-wheels
	rm -rf $(@D)
	$(UV_INSTALL) --no-deps --target $(@D) torch==$* nvidia-cuda-runtime nvidia-cuda-runtime-cu12
	$(STUB) $(@D)/torch/lib/libtorch_python.so
	touch $@

# A Python and a torch for qemu. This torch is the last that PyPI has for aarch64 without CUDA.
build/aarch64/ready: | $(VENV)/group-test-wheels
	$(CONDA_CREATE) --prefix $(abspath $(@D)) --platform linux-aarch64 python=3.11
	$(UV_INSTALL) --target $(@D)/lib/python3.11/site-packages --python-version 3.11 \
	  --python-platform aarch64-manylinux_2_28 torch==2.10.0 numpy
	touch $@

# The compiler and the glibc of Ubuntu 24.04, which SGLang's images have.
build/gcc-13/ready:
	$(CONDA_CREATE) --prefix $(abspath $(@D)) gxx_impl_linux-64=13.3 sysroot_linux-64=2.39
	touch $@

build/oldest-cmake/ready: | $(VENV)/group-test-wheels
	$(UV_INSTALL) --target $(@D) "cmake==3.24.*"
	touch $@

# AMD's own builds of LLVM.
build/amd-llvm-7.2/ready: | $(VENV)/group-test-wheels
	$(UV_INSTALL) --no-deps --target $(@D) "rocm-llvm-python==7.2.2.*"
	touch $@

build/amd-llvm-10/ready: | $(VENV)/group-test-wheels
	$(UV_INSTALL) --no-deps --target $(@D) "rocm-bindings-compiler==10.0.*"
	$(STUB) $(@D)/rocm/bindings/llvm/libLLVM.so
	touch $@

# For the interpreter's self-test. 3.6, for one, gets a product of fp8 by bf8 wrong.
build/triton/ready: | $(VENV)/group-test-wheels
	$(UV_INSTALL) --no-deps --target $(@D) triton==3.9.0
	touch $@

# A real libamdhip64 to load the ROCm wheels against.
build/hip-runtime/ready:
	$(CONDA_CREATE) --prefix $(abspath $(@D)) hip-runtime-amd=6.3.3
	touch $@

build/actionlint/ready:
	$(CONDA_CREATE) --prefix $(abspath $(@D)) actionlint shellcheck
	touch $@

.PRECIOUS: $(VENV)/group-%
$(VENV)/group-%: $(VENV)/created pyproject.toml
	$(PIP_INSTALL) --group $*
	touch $@

$(VENV)/installed: $(VENV)/group-build $(VENV)/build-inputs
	@echo "Compiling dsa-kernels. This takes a few minutes."
	$(PIP_INSTALL) --no-build-isolation --no-deps --force-reinstall .
	touch $@

# Rewritten only when a setting changes, or a source is edited, added or deleted.
$(VENV)/build-inputs: $(VENV)/created FORCE
	@inputs=$$({ env | grep $(BUILD_VARIABLES:%=-e ^%=); \
	  command -v nvcc; command -v hipcc; \
	  find $(BUILD_INPUTS) -type f ! -name '*.pyc' ! -name '*.so' -exec cksum {} +; } | sort | cksum); \
	echo "$$inputs" | cmp -s - $@ || echo "$$inputs" > $@
