# Each target sets up .venv itself. PYTHON chooses the interpreter (3.11 or later), FLAGS adds flags to the command.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)
DATA_FLAG := $(if $(DATA),--data="$(DATA)")
OUT ?= runs/au-hmnn-$(if $(DATA),$(basename $(lastword $(notdir $(DATA)))),synthetic)

.PHONY: environment install demo train-au-hmnn reproduce test test-gpu lint bench bench-gpu

environment: $(VENV)/.test$(CUDA)

# Also compiles the Numba functions, which the first command would otherwise do. The test extra includes serve.
install: environment
	touch $(VENV)/.serve$(CUDA)
	$(BIN)/python -m tests.compile_functions

demo: $(VENV)/.serve$(CUDA)
	$(BIN)/mention-jax serve --model_dir=runs/demo --create --data=community --open $(FLAGS)

train-au-hmnn: environment
	$(BIN)/mention-jax train --model=au-hmnn --paper_report $(DATA_FLAG) --out="$(OUT)" $(FLAGS)

# The memory networks have the paper's size on a GPU, and a smaller one otherwise. Each caption states it.
reproduce: $(VENV)/.experiments$(CUDA)
	$(BIN)/python experiments/papers.py $(if $(CUDA),,--dim=64 --hops=2) $(DATA_FLAG) $(FLAGS)

test: environment
	$(BIN)/pytest -q -n 2 --dist=loadfile $(FLAGS)

# Every test, with JAX on the GPU. Test processes share the card, and some tests compare runs bit for bit.
test-gpu: export JAX_PLATFORMS = cuda
test-gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
test-gpu: export XLA_FLAGS = --xla_gpu_deterministic_ops=true
test-gpu: environment
	$(if $(CUDA),,$(error nvidia-smi finds no GPU))
	$(BIN)/pytest -q -n 2 --dist=loadfile $(FLAGS)

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench$(CUDA)
	$(BIN)/python -m experiments.bench $(FLAGS)

bench-gpu: export JAX_PLATFORMS = cuda
bench-gpu: $(VENV)/.test,bench$(CUDA)
	$(if $(CUDA),,$(error nvidia-smi finds no GPU))
	$(BIN)/python -m experiments.bench_gpu $(DATA_FLAG) $(FLAGS)

# The stamp's name lists the extras that it stands for.
$(VENV)/.%: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
