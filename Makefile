PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin
PACKAGING := pyproject.toml setup.py constraints.txt

.PHONY: demo test lint bench clean

demo: .venv/ready
	$(BIN)/python examples/house_prices/make_data.py
	$(BIN)/knnscore run examples/house_prices/job.toml --overwrite
	$(BIN)/python examples/breast_cancer/make_data.py
	$(BIN)/knnscore run examples/breast_cancer/job.toml --overwrite

test: .venv/ready
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=pipeline:kernels $(BIN)/lint-imports

bench: .venv-bench/ready
	$(BENCH)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-bench build dist *.egg-info examples/*/data examples/*/output

.venv/ready: $(PACKAGING)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

.venv-bench/ready: $(PACKAGING) benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/python -m pip install --quiet -c constraints.txt -e . -r benchmarks/requirements.txt
	touch $@
