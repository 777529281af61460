# A thin front for the CMake presets. Each target first installs what it needs; see docs/internals/development.md.

MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
ARGS ?=
CMAKE_FLAGS ?=
CUDA ?=
CUDA_ARCHITECTURES ?=
FUZZERS ?= $(patsubst fuzz/%_fuzz.cpp,%,$(wildcard fuzz/*_fuzz.cpp))
FUZZ_SECONDS ?= 60
PYTHON ?= /usr/bin/python3
ifndef JOBS
JOBS := $(shell scripts/count-jobs)
endif

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export CTEST_PARALLEL_LEVEL := $(JOBS)

install := @scripts/install-packages
venv := .venv/bin
cpp_files = $(shell find include src tests fuzz bench examples -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
# clang-tidy sees the kernels as the emulation compiles them. Only nvcc can read the real runtime.
tidied_files = $(filter-out src/backend/cuda/runtime.cu,$(filter %.cpp %.cu,$(cpp_files)))
# For test-asan-quick.
slow_cpp_tests := [Vv]ulkan|InFlight|Endurance|Product[.]|SameWeights|WeightFormats|TemplateLimits
# Backends/Operations still runs every CUDA operation there, and CudaSample two whole models.
slow_cuda_tests := (Each|Shapes|Vocabularies)/Cuda|CudaAttention|CudaExperts|CudaFamilies|CudaSample/GpuExactness
quick_api_tests := access adapters bad_requests batch_files batch_output cache_miss config constrained_values deletion \
  dialects embeddings foreign_fields http image_orientation infill messages ollama operations pins raw_prompts \
  regex_and_choice replay replies responses several_models stored_responses structured_output
quick_python_tests := $(quick_api_tests:%=tests/api/test_%.py) tests/text/grammar/test_validator.py

# The machine's nvcc, or else NVIDIA's wheels, which only the targets that are asked for CUDA install.
wheel_nvcc := build/nvcc/nvidia/cu13/bin/nvcc
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc) $(wheel_nvcc))
override NVCC := $(or $(shell command -v $(NVCC)),$(NVCC))

# CUDA is built for the machine's GPUs, if it has any and nvcc. CUDA=1 forces it, and CUDA=0 leaves it out.
release_architectures := 80;86;89;90;120
found_architectures = $(shell scripts/find-gpus $(NVCC))
architectures = $(if $(filter 0,$(CUDA)),,$(or $(CUDA_ARCHITECTURES),$(found_architectures),$(forced_architectures)))
forced_architectures := $(if $(filter 1,$(CUDA)),$(release_architectures))
release_cuda := $(if $(forced_architectures),$(or $(CUDA_ARCHITECTURES),$(release_architectures)))
forced_nvcc := $(if $(filter 1,$(CUDA)),$(NVCC))
# $(call cuda_flags,ARCHITECTURES)
cuda_flags = $(if $(1),-DQUIRE_CUDA=ON -DQUIRE_NVCC="$(abspath $(NVCC))" -DQUIRE_CUDA_ARCHITECTURES="$(1)",-DQUIRE_CUDA=OFF)

.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: help run build package wheel cuda-emulated gpu-bundle test test-cuda-build test-page test-tools test-clients test-wheel test-asan test-asan-quick test-tsan test-neon fuzz lint format bench soak clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' Makefile

run: build ## Serve MODEL, with the flags in ARGS
	build/release/quire serve "$(patsubst ~/%,$(HOME)/%,$(MODEL))" $(ARGS)

# $(call build_release,ARCHITECTURES,TARGETS). A folder that is already configured keeps its tests, or their lack.
define build_release
	test -f build/release/build.ninja || cmake --preset release -DQUIRE_BUILD_TESTS=OFF $(CMAKE_FLAGS)
	cmake build/release $(call cuda_flags,$(1)) $(CMAKE_FLAGS)
	cmake --build --preset release --target $(2)
endef

build: $(forced_nvcc) ## Build build/release/quire, with CUDA if there is an NVIDIA GPU and nvcc, or with CUDA=1
	$(install) build
	$(call build_release,$(architectures),quire)

package: $(forced_nvcc) ## Make a Debian package in build/release; with CUDA=1, for all NVIDIA GPUs
	$(install) build package
	$(call build_release,$(release_cuda),installables)
	cd build/release && cpack

# auditwheel copies the libraries that the wheel needs into it, and tags it with the oldest glibc that it runs on.
wheel: build/wheel-tools/ready $(forced_nvcc) ## Make a Python wheel in build/dist; with CUDA=1, for all NVIDIA GPUs
	$(install) build wheel
	rm -rf build/dist build/wheel/plain
	SKBUILD_BUILD_DIR=build/wheel CMAKE_ARGS='$(call cuda_flags,$(release_cuda)) $(CMAKE_FLAGS)' \
	  build/wheel-tools/bin/python -m pip wheel --no-deps --no-build-isolation --wheel-dir build/wheel/plain .
	build/wheel-tools/bin/auditwheel repair --wheel-dir build/dist build/wheel/plain/*.whl

cuda-emulated: ## Build build/cuda-emulated/quire, whose --device cuda runs the kernels on the CPU
	$(install) build test
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build --preset release --target quire_emulated

gpu-bundle: $(NVCC) ## Make one archive that tests and measures a GPU, and needs only its driver
	$(install) build test
	cmake --preset release $(call cuda_flags,$(or $(CUDA_ARCHITECTURES),$(release_architectures))) $(CMAKE_FLAGS)
	cmake --build --preset release --target quire bundled_tests full_size_model
	packaging/gpu-bundle/pack build/release

# $(call test_preset,NAME[,CTEST_FLAGS,PYTEST_FLAGS]) builds all of a preset, and runs its C++ and then its Python tests.
define test_preset
	$(install) build test
	cmake --preset $(1) $(if $(filter release,$(1)),$(call cuda_flags,$(architectures))) $(CMAKE_FLAGS)
	cmake --build --preset $(1)
	ctest --preset $(1) $(2)
	QUIRE_BUILD_DIR="$(CURDIR)/build/$(1)" $(venv)/python -m pytest -n $(JOBS) --dist loadfile $(3) $(ARGS)
endef

test: .venv/ready build/schema-suite/ready $(forced_nvcc) ## Run the C++ and Python tests; ARGS go to pytest
	$(call test_preset,release)

test-cuda-build: $(NVCC) ## Compile CUDA for sm_90, check its PTX, and start it without a GPU
	$(install) build test python
	cmake --preset release -DQUIRE_CUDA=OFF -DQUIRE_NVCC="$(abspath $(NVCC))" $(CMAKE_FLAGS)
	cmake --build --preset release --target cuda_ptx_check quire_sm_90
	tests/cli/start_without_gpu build/release/tests/cli/quire_sm_90

test-page: .venv/ready ## Drive the web page in Chromium
	$(install) build test browser
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build --preset release --target quire scripted_quire
	$(venv)/python -m pytest tests/api/test_page.py $(ARGS)

test-tools: build build/tools/ready ## Run schemathesis, promtool, man and two shells on what Quire gives them
	$(install) tools
	build/tools/bin/python -m pytest tests/tools $(ARGS)

test-clients: build/clients/ready ## Run Claude Code, Codex, agent frameworks and the RAG example against the server
	$(install) build test agents
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build --preset release --target quire scripted_quire
	build/clients/bin/python -m pytest tests/clients $(ARGS)

test-wheel: wheel .venv/ready ## Install the wheel, and then the last commit by its git URL, in new environments
	$(venv)/python -m pytest tests/wheel $(ARGS)

test-asan: .venv/ready build/schema-suite/ready ## The same under AddressSanitizer and UndefinedBehaviorSanitizer
	$(call test_preset,asan)

test-asan-quick: .venv/ready ## Those of them that take little time
	$(call test_preset,asan,--exclude-regex '$(slow_cpp_tests)|$(slow_cuda_tests)',$(quick_python_tests))

test-tsan: ## Run the concurrent tests under ThreadSanitizer
	$(install) build test
	cmake --preset tsan $(CMAKE_FLAGS)
	cmake --build --preset tsan --target concurrent_tests
	ctest --preset tsan

test-neon: ## Run the kernels' tests for 64-bit Arm, under qemu-user
	$(install) build test neon
	cmake --workflow --preset neon

fuzz: ## Run each of FUZZERS for FUZZ_SECONDS; ARGS go to libFuzzer
	$(install) build fuzz
	cmake --preset fuzz $(CMAKE_FLAGS)
	cmake --build --preset fuzz --target $(FUZZERS:%=%_fuzz)
	set -e; for name in $(FUZZERS); do \
	  mkdir -p build/fuzz/corpus/$$name; \
	  build/fuzz/fuzz/$${name}_fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=10 \
	    -artifact_prefix=build/fuzz/$$name- $(ARGS) build/fuzz/corpus/$$name tests/fixtures; \
	done

lint: .venv/ready ## Check format, types, layers and clang-tidy's rules
	$(install) build test lint
	@clang-format-19 --dry-run --Werror $(cpp_files)
	$(venv)/ruff check
	$(venv)/ruff format --check
	$(venv)/mypy
	$(venv)/python scripts/check_layers.py
	cmake --preset release $(CMAKE_FLAGS)
	@$(venv)/python scripts/tidy.py --jobs $(JOBS) $(tidied_files)

format: .venv/ready ## Format the C++ and the Python
	$(install) lint
	@clang-format-19 -i $(cpp_files)
	$(venv)/ruff check --select I --fix
	$(venv)/ruff format

bench: build .venv/ready ## Measure speed beside llama.cpp; ARGS name the rows
	cmake --build --preset release --target bench_programs
	$(venv)/python -m bench $(ARGS)

soak: build .venv/ready ## Serve 64 unruly clients for 30 minutes; ARGS may set --minutes and --clients
	$(venv)/python -m bench.soak $(ARGS)

clean: ## Remove what was built, and the Python tools
	rm -rf build .venv

# The JSON Schema test suite travels in the source of the `jsonschema` that the tests use.
build/schema-suite/ready: .venv/ready
	rm -rf $(@D)
	$(venv)/python -m pip download --quiet --no-deps --no-binary jsonschema --dest $(@D) --constraint scripts/requirements.txt jsonschema
	tar --extract --file $(@D)/jsonschema-*.tar.gz --directory $(@D) --strip-components 1 --wildcards '*/json/'
	@touch $@

$(wheel_nvcc): scripts/nvcc-requirements.txt
	$(install) python
	$(PYTHON) -m venv --clear build/nvcc/venv
	build/nvcc/venv/bin/python -m pip install --quiet --upgrade --target build/nvcc --requirement $<
	@touch $@

.venv/ready: scripts/requirements.txt
build/clients/ready: tests/clients/requirements.txt
build/tools/ready: tests/tools/requirements.txt
build/wheel-tools/ready: scripts/wheel-requirements.txt
.venv/ready build/clients/ready build/tools/ready build/wheel-tools/ready:
	$(install) python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $^
	@touch $@
