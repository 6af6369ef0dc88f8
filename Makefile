PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin
PACKAGING := pyproject.toml setup.py constraints.txt

RUNNERS := .venv-runners
BEAM := $(shell sed -n 's/^apache-beam==//p' constraints.txt)

.PHONY: demo test test-runners check-installs kill-test lint bench clean

demo: .venv/ready
	$(BIN)/python examples/house_prices/make_data.py
	$(BIN)/knnscore run examples/house_prices/job.toml --overwrite
	$(BIN)/python examples/breast_cancer/make_data.py
	$(BIN)/knnscore run examples/breast_cancer/job.toml --overwrite

test: .venv/ready
	$(BIN)/python -m pytest $(ARGS)

# Needs Linux, Go and micromamba. Runs the installed package, with no network but loopback.
test-runners: $(RUNNERS)/ready $(RUNNERS)/bin/prism $(RUNNERS)/seaweedfs/bin/weed .venv-airflow/ready
	rm -rf build
	$(RUNNERS)/bin/python -m pip install --quiet --no-deps --force-reinstall .
	unshare --map-root-user --net $(RUNNERS)/bin/python tests/runners/on_loopback.py $(ARGS)

check-installs: .venv/ready
	$(BIN)/python scripts/check_installs.py

kill-test: .venv/ready
	$(BIN)/python scripts/kill_test.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=pipeline:kernels $(BIN)/lint-imports

# pip compiles an installed package, but not an editable one.
bench: .venv-bench/ready
	$(BENCH)/python -m compileall -q pipeline kernels benchmarks
	$(BENCH)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-* build dist *.egg-info examples/*/data examples/*/output

.venv/ready: $(PACKAGING)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

.venv-bench/ready: $(PACKAGING) benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/python -m pip install --quiet -c constraints.txt -e . -r benchmarks/requirements.txt
	touch $@

$(RUNNERS)/ready: $(PACKAGING) tests/runners/requirements.txt
	$(PYTHON) -m venv $(RUNNERS)
	$(RUNNERS)/bin/python -m pip install --quiet -c constraints.txt '.[aws,delta,gcp,iceberg]' -r tests/runners/requirements.txt
	touch $@

$(RUNNERS)/bin/prism: constraints.txt | $(RUNNERS)/ready
	GOBIN=$(abspath $(RUNNERS)/bin) go install github.com/apache/beam/sdks/v2/go/cmd/prism@v$(BEAM)

$(RUNNERS)/seaweedfs/bin/weed: | $(RUNNERS)/ready
	micromamba create --quiet --yes --prefix $(abspath $(RUNNERS)/seaweedfs) -c conda-forge seaweedfs=4.18

# Airflow's pins clash with Beam's.
.venv-airflow/ready:
	$(PYTHON) -m venv .venv-airflow
	.venv-airflow/bin/python -m pip install --quiet apache-airflow==3.3.2
	touch $@
