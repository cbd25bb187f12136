# The first of these commands that is a supported Python makes the environment. `make PYTHON=...` names another.
PYTHON ?= python3 python3.13 python3.12 python3.11
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
BIN := .venv/bin
# `make run GPU=yes` installs for a GPU that this machine does not show, as on a cluster's login node.
GPU ?= $(shell nvidia-smi -L > /dev/null 2>&1 && echo yes)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TRY_INSTALL := $(BIN)/pip install --quiet --no-deps --retries 1 --timeout 15 2> /dev/null

.PHONY: run test lint

run: .venv/.run
	$(BIN)/clbench run --strategy cacpt --stream domains

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without a GPU, torch's CPU build saves several GB. It is sought in pip's own sources, then at PyTorch's.
# If neither has it, the ordinary build comes with the other dependencies.
.venv/.run: pyproject.toml | $(BIN)/pip
	@if [ "$(GPU)" != yes ] && ! $(BIN)/pip show --quiet torch 2> /dev/null; then \
	    echo "No GPU found: looking for torch's CPU build."; \
	    $(TRY_INSTALL) torch==2.13.0+cpu || $(TRY_INSTALL) --index-url $(TORCH_CPU_INDEX) torch || true; \
	fi
	$(BIN)/pip install -e .
	touch $@

# The tests use Avalanche as an oracle. It needs torchvision, which does not import beside torch's CPU build.
.venv/.dev: pyproject.toml | $(BIN)/pip
	rm -f .venv/.run
	@if $(BIN)/pip show torch 2> /dev/null | grep -q '^Version: .*+cpu' \
	    && ! $(BIN)/pip show --quiet torchvision 2> /dev/null; then $(BIN)/pip uninstall --yes torch; fi
	$(BIN)/pip install -e ".[dev,avalanche]"
	touch $@ .venv/.run

$(BIN)/pip:
	@for python in $(PYTHON); do \
	    if $$python -c '$(SUPPORTED)' 2> /dev/null; then exec $$python -m venv .venv; fi; \
	done; \
	echo "clbench needs Python 3.11 to 3.13. Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; \
	exit 2
