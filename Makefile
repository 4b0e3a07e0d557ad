PYTHON ?= python3
BIN := .venv/bin
.PHONY: demo test lint docs bench test-browser test-peers test-slurm clean

demo: .venv/has-core
	$(BIN)/segeval evaluate -r sample_data/ref -p sample_data/pred -o results/demo \
		--metadata sample_data/metadata.csv --group-by site --report
	@echo "Open the report: results/demo/report.html"

test: .venv/has-test
	$(BIN)/pytest -q -n auto

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict
	@echo "Open the manual: site/index.html"

# make bench REF=folder PRED=folder ARGS='--copies 600 --binary'
bench: .venv/has-test
	$(BIN)/python -m benchmarks.cohort $(REF) $(PRED) $(ARGS)

test-browser: .venv/has-test .venv/has-browser
	$(BIN)/pytest -q -m browser

test-peers: .venv-peers/ready
	.venv-peers/bin/pytest -q -m peers

test-slurm: .venv/has-test .venv/has-slurm
	$(BIN)/pytest -q -m slurm

clean:
	rm -rf .venv .venv-peers results/demo site

.venv/has-core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q segeval
	touch $@

# The peers hold NumPy and pandas back, so they get an environment of their own.
.venv-peers/ready: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e '.[test,peers]'
	touch $@

.venv/has-%: .venv/has-core
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
