PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.14.1
UV := .tools/uv-$(UV_VERSION)/bin/uv

.PHONY: demo test test-faults test-ui docs lint lint-docs lint-workflows smoke install compile mjlab lock

demo: .venv/compiled  ## Every pipeline, small, ending in one report page
	$(BIN)/simyard demo

test: .venv/installed-dev .venv/compiled
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-faults: .venv/installed-dev .tools/conda/bin/weed .tools/conda/bin/postgres  ## Kills, outages, work pools, PostgreSQL, Dask and SLURM, on local disk and on SeaweedFS
	SIMYARD_TEST_TOOLS=$(CURDIR)/.tools/conda/bin $(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not browser' tests/faults tests/mutation tests/store tests/tasks tests/deployments tests/runtime/test_kernels.py tests/flows/test_without_dm_control.py

test-ui: .venv/installed-dev  ## The Prefect UI in headless Chromium, which must be on PATH. Screenshots go to results/ui.
	$(BIN)/pytest -m browser

lint-workflows: .tools/conda/bin/actionlint
	.tools/conda/bin/actionlint

docs: .venv/installed-dev  ## Regenerate docs/api.md from the docstrings
	$(BIN)/python .ci/generate_api_reference.py

lint-docs: .venv/installed-dev
	$(BIN)/python .ci/generate_api_reference.py --check

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

smoke: .venv/installed-dev  ## Every flow's smoke preset, from a built wheel, outside the checkout
	$(BIN)/python .ci/smoke.py $(abspath $(UV))

install compile: .venv/compiled

mjlab: | $(UV)  ## An interpreter for mjlab's throughput tasks, which need an older MuJoCo than dm-control accepts
	$(UV) venv --quiet --allow-existing .venv-mjlab
	$(UV) pip install --quiet --no-config --python .venv-mjlab 'mjlab>=1.6.1,<1.7'

lock: | $(UV)  ## Upgrade uv.lock to the latest releases that pyproject.toml allows
	$(UV) lock --upgrade

.tools/conda/bin/weed .tools/conda/bin/postgres .tools/conda/bin/actionlint &:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/conda --channel conda-forge seaweedfs postgresql actionlint

# uv finds or downloads the interpreter that .python-version names, so $(PYTHON) can be any version.
$(UV):
	$(PYTHON) -m venv .tools/uv-$(UV_VERSION)
	.tools/uv-$(UV_VERSION)/bin/python -m pip install --quiet uv==$(UV_VERSION)

.venv/installed: pyproject.toml uv.lock .python-version | $(UV)
	@echo "Installing simyard into .venv (a few minutes the first time)"
	$(UV) sync --quiet --locked --inexact --no-dev
	@touch $@

.venv/installed-dev: pyproject.toml uv.lock .python-version | $(UV)
	@echo "Installing simyard and its test tools into .venv (a few minutes the first time)"
	$(UV) sync --quiet --locked --inexact
	@touch $@ .venv/installed

.venv/compiled: .venv/installed $(shell find $(addprefix simyard/,driving garment reacher transit runtime/jit) -name '*.py')
	$(BIN)/simyard compile
	@touch $@
