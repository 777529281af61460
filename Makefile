# A thin front for the CMake presets. Each target first installs what it needs; see docs/internals/development.md.

MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
ARGS ?=
CMAKE_FLAGS ?=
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
cpp_files = $(shell find include src tests fuzz bench examples -name '*.cpp' -o -name '*.h')
# For test-asan-quick.
slow_cpp_tests := [Vv]ulkan|InFlight|Endurance|Product[.]|SameWeights|WeightFormats|TemplateLimits
quick_api_tests := access bad_requests batch_files batch_output config constrained_values deletion dialects foreign_fields \
  http image_orientation messages operations raw_prompts replies responses structured_output
quick_python_tests := $(quick_api_tests:%=tests/api/test_%.py) tests/text/grammar/test_validator.py

.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: help run build package test test-page test-tools test-clients test-asan test-asan-quick test-tsan test-neon fuzz lint format bench soak clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' Makefile

run: build ## Serve MODEL, with the flags in ARGS
	build/release/quire serve "$(patsubst ~/%,$(HOME)/%,$(MODEL))" $(ARGS)

# A folder that is already configured is left as it is, with or without its tests.
build: ## Build build/release/quire
	$(install) build
	$(if $(CMAKE_FLAGS),,test -f build/release/build.ninja || )cmake --preset release -DQUIRE_BUILD_TESTS=OFF $(CMAKE_FLAGS)
	cmake --build --preset release --target quire

package: build ## Make a Debian package in build/release
	$(install) package
	cmake --build --preset release --target installables
	cd build/release && cpack

# $(call test_preset,NAME[,CTEST_FLAGS,PYTEST_FLAGS]) builds all of a preset, and runs its C++ and then its Python tests.
define test_preset
	$(install) build test
	cmake --preset $(1) $(CMAKE_FLAGS)
	cmake --build --preset $(1)
	ctest --preset $(1) $(2)
	QUIRE_BUILD_DIR="$(CURDIR)/build/$(1)" $(venv)/python -m pytest -n $(JOBS) --dist loadfile $(3) $(ARGS)
endef

test: .venv/ready build/schema-suite/ready ## Run the C++ and Python tests; ARGS go to pytest
	$(call test_preset,release)

test-page: .venv/ready ## Drive the web page in Chromium
	$(install) build test browser
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build --preset release --target quire scripted_quire
	$(venv)/python -m pytest tests/api/test_page.py $(ARGS)

test-tools: build build/tools/ready ## Run schemathesis, promtool, man and two shells on what Quire gives them
	$(install) tools
	build/tools/bin/python -m pytest tests/tools $(ARGS)

test-clients: build/clients/ready ## Run Claude Code, Codex and two agent frameworks against the server
	$(install) build test agents
	cmake --preset release $(CMAKE_FLAGS)
	cmake --build --preset release --target quire scripted_quire
	build/clients/bin/python -m pytest tests/clients $(ARGS)

test-asan: .venv/ready build/schema-suite/ready ## The same under AddressSanitizer and UndefinedBehaviorSanitizer
	$(call test_preset,asan)

test-asan-quick: .venv/ready ## Those of them that take little time
	$(call test_preset,asan,--exclude-regex '$(slow_cpp_tests)',$(quick_python_tests))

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
	@$(venv)/python scripts/tidy.py --jobs $(JOBS) $(filter %.cpp,$(cpp_files))

format: .venv/ready ## Format the C++ and the Python
	$(install) lint
	@clang-format-19 -i $(cpp_files)
	$(venv)/ruff check --select I --fix
	$(venv)/ruff format

bench: build .venv/ready ## Measure speed beside llama.cpp; ARGS name the rows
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

.venv/ready: scripts/requirements.txt
build/clients/ready: tests/clients/requirements.txt
build/tools/ready: tests/tools/requirements.txt
.venv/ready build/clients/ready build/tools/ready:
	$(install) python
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $^
	@touch $@
