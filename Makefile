PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint format bench chaos

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/gpugate demo $(ARGS)

# The cluster tests mostly wait for the kubelet, so more workers than cores pay off.
test: $(READY)
	$(BIN)/pytest --numprocesses 6 --dist loadgroup $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(READY)
	$(BIN)/python -m benchmarks.chaos $(ARGS)
