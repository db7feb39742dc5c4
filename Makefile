# Each target builds the virtual environment that it needs, under .venvs/.
PYTHON ?= python3
# The protobuf compiler that the stubs are pinned to needs Python 3.12 or older.
PROTOS_PYTHON ?= $(PYTHON)
TEST := .venvs/test/bin
PEERS := .venvs/peers/bin
PROTOC = .venvs/protos/bin/python -m grpc_tools.protoc -Iprotos
STUBS ?= client
RELEASED_PROTOS := tests/wire/released.binpb

.PHONY: help demo test test-frameworks test-slow test-releases test-deploy test-cuda-targets \
	conformance fuzz lint format protos stubs check-protos release-protos bench bench-scale \
	bench-tuning bench-quantizing bench-overload bench-host gpu-report

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' Makefile

.venvs/%/ready: requirements/%.txt requirements/constraints.txt pyproject.toml
	$(if $(filter protos,$*),$(PROTOS_PYTHON),$(PYTHON)) -m venv .venvs/$*
	.venvs/$*/bin/python -m pip install --quiet -r $<
	@touch $@

demo: .venvs/demo/ready ## Check the ops on a photograph and on text, then train a classifier
	@.venvs/demo/bin/python examples/demo.py $(ARGS)
	@printf '\nTwo workers train one text classifier.\n'
	@.venvs/demo/bin/python examples/text_classifier.py --steps 400 --plot build/loss.png $(ARGS)

# A third process uses the time in which tests wait for timeouts.
test: .venvs/test/ready ## Test on the CPU, an emulated GPU and any real one; ARGS go to pytest
	$(TEST)/python -m pytest -n 3 --dist loadgroup $(ARGS)

# The frameworks' environment has no CuPy, so the other one runs the emulated GPU.
PEER_TESTS = EMULATOR_PYTHON=$(CURDIR)/$(TEST)/python $(PEERS)/python -m pytest --devices cpu,emulated

conformance: .venvs/peers/ready .venvs/test/ready ## Compare every op and the chain rule with TensorFlow
	$(PEER_TESTS) tests/conformance $(ARGS)

test-frameworks: .venvs/peers/ready .venvs/test/ready ## Test the adapters, the examples and the porting guide
	$(PEER_TESTS) tests/frameworks $(ARGS)

test-slow: .venvs/peers/ready .venvs/test/ready ## Run the tests that are marked slow, which CI leaves out
	$(TEST)/python -m pytest -m slow $(ARGS)
	$(PEER_TESTS) -m slow tests/frameworks $(ARGS)

test-releases: .venvs/peers/ready ## Test that the released manual's programs run on today's package
	$(PEERS)/python -m pytest tests/releases $(ARGS)

test-deploy: .venvs/deploy/ready .venvs/peers/ready ## Test packaging, scale-out, torchrun and other languages; see docs/contributing.md
	.venvs/deploy/bin/python -m pytest tests/deploy $(ARGS)

test-cuda-targets: .venvs/test/ready ## Compile the CUDA kernels for every card; `test` takes three kinds
	EVERY_CUDA_TARGET=1 $(TEST)/python -m pytest tests/gpu/test_compile.py $(ARGS)

fuzz: .venvs/test/ready .venvs/peers/ready ## Kill 300 servers, damage stored files, send 200,000 malformed requests, and run random programs
	FUZZ_PROGRAMS=500 $(TEST)/python -m pytest tests/compiler/test_random_programs.py --devices cpu --timeout 0
	FUZZ_KILLS=100 FUZZ_REQUESTS=100000 $(TEST)/python -m pytest tests/state tests/tables -k 'kill or damage' -s --timeout 0
	FUZZ_KILLS=100 $(PEERS)/python -m pytest tests/frameworks/test_shards.py -k kill -s --timeout 0
	FUZZ_REQUESTS=20000 $(TEST)/python -m pytest tests/onnx_models -k damaged --timeout 0
	FUZZ_REQUESTS=100000 $(TEST)/python -m pytest tests/wire/test_fuzz.py --devices cpu --timeout 0
	cache=$$(mktemp -d) && trap 'rm -rf $$cache' EXIT && FUZZ_REQUESTS=100000 NUMBA_BOUNDSCHECK=1 \
		NUMBA_CACHE_DIR=$$cache $(TEST)/python -m pytest tests/wire/test_fuzz.py --devices cpu --timeout 0

lint: .venvs/test/ready ## Run ruff, mypy and buf
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/buf lint
	$(TEST)/buf format --diff --exit-code
	$(TEST)/buf breaking --against $(RELEASED_PROTOS)

format: .venvs/test/ready ## Format the Python and the protos
	$(TEST)/ruff check --fix-only .
	$(TEST)/ruff format .
	$(TEST)/buf format --write

protos: .venvs/test/ready ## Generate protos, builders, the op reference and stubs from the declarations
	$(TEST)/python -m codegen
	$(MAKE) --no-print-directory stubs

stubs: .venvs/protos/ready
	$(PROTOC) --python_out=$(STUBS) --pyi_out=$(STUBS) protos/gradwire/v1/*.proto
	$(PROTOC) --grpc_python_out=$(STUBS) protos/gradwire/v1/service.proto

check-protos: .venvs/test/ready ## Fail if anything generated is stale
	$(TEST)/python -m codegen --check
	rm -rf build/stubs && mkdir -p build/stubs
	$(MAKE) --no-print-directory stubs STUBS=build/stubs
	diff -r -x __init__.py -x __pycache__ build/stubs/gradwire/v1 client/gradwire/v1

release-protos: lint ## Make today's protos the ones that later changes must not break
	$(TEST)/buf build --exclude-source-info -o $(RELEASED_PROTOS)

bench: .venvs/peers/ready ## Time kernels and calls beside TensorFlow and PyTorch
	$(PEERS)/python -m benchmarks $(ARGS)

bench-scale: .venvs/peers/ready ## Measure very large tensors, keyed tables, checkpoints and shards (needs 16 GiB)
	$(PEERS)/python -m benchmarks.scale $(ARGS)

bench-tuning: .venvs/peers/ready ## Fine-tune three real models beside PyTorch, and one past 2 GiB
	$(PEERS)/python -m benchmarks.fine_tuning $(ARGS)
	$(PEERS)/python -m benchmarks.large_model

bench-quantizing: .venvs/peers/ready ## Quantize three real models beside ONNX Runtime's quantize_static
	$(PEERS)/python -m benchmarks.quantizing $(ARGS)

bench-overload: .venvs/test/ready ## Measure goodput, latency and memory under overload
	$(TEST)/python -m benchmarks.overload $(ARGS)

bench-host: .venvs/peers/ready .venvs/test/ready ## Time the host's share of a step on a GPU, emulated, beside PyTorch's
	EMULATOR_PYTHON=$(CURDIR)/$(TEST)/python $(PEERS)/python -m benchmarks.host_time

# With a GPU it installs nothing, since such a machine often has no network. See docs/gpu.md.
REPORT_VENV = $(if $(filter --emulated,$(ARGS)),.venvs/gpu-report/ready)

gpu-report: $(REPORT_VENV) ## Check and time a GPU in under 10 minutes; ARGS=--emulated needs none
	PYTHONPATH=client:server$${PYTHONPATH:+:$$PYTHONPATH} \
		$(if $(REPORT_VENV),$(REPORT_VENV:ready=bin/python),$(PYTHON)) -m benchmarks.gpu_report $(ARGS)
