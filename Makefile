PYTHON ?= python3
VENV ?= .venv
LIST ?= small
RUN := $(VENV)/bin/python
READY := $(VENV)/.ready
SHARED := $(if $(wildcard ../shared/data),--shared ../shared)
# One thread each: the tests' networks are too small to use more, and spare ones spin.
PYTEST = OMP_NUM_THREADS=1 $(RUN) -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo shards ablation test quick lint bench gpu setup

demo: $(READY)
	$(RUN) -m demo

shards: $(READY)
	$(if $(DATASET),,$(error Name a dataset, as in: make shards DATASET=duts))
	$(RUN) -m pipeline build "$(DATASET)" $(if $(ROOT),--root "$(ROOT)") $(ARGS)

ablation: $(READY)
	$(RUN) -m trainer.ablate "$(LIST)" $(ARGS)

test: $(READY)
	$(PYTEST) $(ARGS)

quick: $(READY)
	$(PYTEST) -m "not slow" $(ARGS)

lint: $(READY)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

bench: $(READY)
	$(RUN) -m benchmarks $(SHARED) $(ARGS)

# Installs and downloads nothing, so that it runs on a machine with no network.
gpu: RUN := $(firstword $(wildcard $(RUN)) $(PYTHON))
gpu:
	$(RUN) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU")'
	$(PYTEST) tests/test_gpu.py
	$(RUN) -m benchmarks stills video inference training predict commands $(SHARED) $(ARGS)

setup: $(READY)

# ptlflow brings OpenCV's GUI build, which needs libGL. The build installed last owns cv2/.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("flowshards needs Python 3.11 to 3.13 (ptlflow installs on no later one): add PYTHON=python3.12 or the like")'
	test -x $(RUN) || $(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --editable ".[dev]"
	$(RUN) -m pip install --force-reinstall --no-deps "$$($(RUN) -m pip list --format=freeze | grep -i '^opencv.python.headless==')"
	touch $@
