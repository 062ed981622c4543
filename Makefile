# Each target sets up what it needs in .venv, from Python 3.11+, make and a C++ compiler alone.
# ARGS goes to the target's command: make test ARGS='-x -k add'.

PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
DONE := $(VENV)/done
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALL_PROJECT := $(INSTALL) --no-build-isolation --config-settings build-dir=build/native
BUILD_TOOLS := cmake nanobind ninja numpy scikit-build-core
# Folders are listed too, so that a deleted file counts as a change.
NATIVE_SOURCES := $(shell find kernels/native kernels/transom/expr kernels/transom/ops -name __pycache__ -prune -o -print)
POCL := $(if $(wildcard /etc/OpenCL/vendors/pocl.icd),,$(DONE)/pocl)
# Its C++ is built beside build/native, so that ccache sees the same paths.
FLOORS := build/floors
FLOORS_INSTALL := $(BIN)/uv pip install --quiet --python $(FLOORS)/venv
FLOORS_TESTS := $(addprefix tests/,floors api core formats conformance graph ops service)
# These take their cases, models and schemas from the pinned onnx.
FLOORS_TESTS += $(addprefix --ignore tests/graph/onnx/,test_node_cases.py test_networks.py test_schemas.py)
JAVASCRIPT := tests/service/http/javascript
# Its requirements would hold httpx back, so it has an environment of its own.
GENERATOR := build/generator/bin/openapi-python-client
NODE_MODULES := $(if $(shell command -v npm),$(JAVASCRIPT)/node_modules)

export PATH := $(abspath $(BIN)):$(PATH)
ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
endif

.PHONY: help serve test test-models test-arm test-floors test-install test-deploy test-sanitizers fuzz lint bench wheel docs constraints clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

serve: $(DONE)/onnx $(DONE)/native ## Serve on 127.0.0.1:8000
	$(BIN)/transom serve $(ARGS)

test: export TRANSOM_TEST_EFFORT ?= 0.5
test: $(DONE)/test $(POCL) $(NODE_MODULES) $(GENERATOR) $(DONE)/native ## Run the tests on this machine's backends
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

test-models: $(DONE)/models $(POCL) $(DONE)/native ## Compare real models with ONNX Runtime; downloads 2 GB once
	$(BIN)/python -m bench.zoo
	$(BIN)/python -m pytest tests/models $(ARGS)

test-arm: $(DONE)/test $(DONE)/native ## Test the three Arm instruction sets, emulated if need be
	$(BIN)/python tests/arm/run.py $(ARGS)

test-floors: export TRANSOM_TEST_TARGETS ?= cpu
test-floors: export TRANSOM_TEST_EFFORT ?= 0.2
test-floors: $(DONE)/test $(NODE_MODULES) $(GENERATOR) ## Build and test with the lowest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)/venv
	$(BIN)/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' \
	  < pyproject.toml > $(FLOORS)/build-requirements.txt
	$(FLOORS_INSTALL) --resolution lowest-direct -r $(FLOORS)/build-requirements.txt -r pyproject.toml \
	  --extra test $(if $(POCL),--extra pocl)
	$(FLOORS_INSTALL) --no-deps --no-build-isolation --no-cache --config-settings build-dir=$(FLOORS)-native .
	PATH="$(abspath $(FLOORS))/venv/bin:$$PATH" python -m pytest --numprocesses auto --maxprocesses 8 \
	  --dist worksteal $(FLOORS_TESTS) $(ARGS)
	@# With another pyopencl every program compiles anew, so only the tests of its use run on OpenCL.
	TRANSOM_TEST_TARGETS=opencl $(FLOORS)/venv/bin/python -m pytest tests/backends/opencl/test_device.py \
	  tests/backends/opencl/test_memory.py

test-install: $(DONE)/test ## Install from a wheel, an sdist and a git URL, and use each
	$(BIN)/python -m pytest tests/install $(ARGS)

# CI=true makes a missing tool a failure: skipping every test would look like a pass.
test-deploy: $(DONE)/test $(DONE)/native ## Test the image, the manifests and replicas behind nginx
	CI=true $(BIN)/python -m pytest tests/deploy $(ARGS)

test-sanitizers: $(DONE)/test $(DONE)/native ## Test the C++ under the address and behaviour sanitizers
	tests/fuzz/sanitize.sh

fuzz: export TRANSOM_FUZZ_SECONDS ?= 600
fuzz: $(DONE)/fuzz test-sanitizers ## Fuzz and soak, for TRANSOM_FUZZ_SECONDS (600) each
	$(BIN)/python -m pytest --capture=no tests/fuzz $(ARGS)

lint: $(DONE)/lint $(DONE)/native ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	find kernels -name '*.cpp' -o -name '*.h' -o -name '*.cl' | xargs $(BIN)/clang-format --dry-run --Werror
	$(BIN)/python -m nanobind.stubgen --quiet --module transom._native --output-file kernels/transom/_native.pyi
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DONE)/bench $(DONE)/openvino $(DONE)/native ## Time transom beside its peers
	$(BIN)/python -m bench $(ARGS)

wheel: ## Build manylinux wheels for x86-64 and aarch64 in dist/; needs micromamba
	$(PYTHON) deploy/wheels.py $(ARGS)

docs: $(DONE)/native ## Regenerate the generated pages
	$(BIN)/python docs/generate.py

constraints: $(DONE)/test ## Pin what pyproject.toml asks for; ARGS=--upgrade moves the pins
	printf '%s\n' $(BUILD_TOOLS) auditwheel patchelf | $(BIN)/uv pip compile pyproject.toml - --all-extras --universal \
	  --python-version 3.11 --no-annotate --no-header --quiet --output-file constraints.txt $(ARGS)

clean: ## Remove the environment and everything built
	rm -rf $(VENV) build

$(DONE)/tools: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "transom needs Python 3.11+: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) $(BUILD_TOOLS)
	@mkdir -p $(@D) && touch $@

$(DONE)/native: $(DONE)/tools pyproject.toml $(NATIVE_SOURCES)
	@echo "Compiling the C++ kernels; the first time takes a few minutes."
	$(INSTALL_PROJECT) --editable .
	@touch $@

# An extra's packages. A change to the C++ does not make them stale.
$(addprefix $(DONE)/,onnx pocl test fuzz lint bench models): $(DONE)/tools pyproject.toml | $(DONE)/native
	$(INSTALL_PROJECT) --editable '.[$(@F)]'
	@touch $@

# No extra can list it without the telemetry package that it depends on.
$(DONE)/openvino: $(DONE)/tools
	$(INSTALL) --no-deps openvino==2026.5.1
	@touch $@

$(GENERATOR): | $(DONE)/test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/generator
	$(BIN)/uv pip install --quiet --python build/generator openapi-python-client==0.29.1

$(JAVASCRIPT)/node_modules: $(JAVASCRIPT)/package.json
	cd $(JAVASCRIPT) && npm install --silent --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@
