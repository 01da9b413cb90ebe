PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint

install: $(READY)

demo: $(READY)
	$(BIN)/hepascope demo

# Two workers with one thread each beat one worker with two: the tests' matrices are small.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The two references for the statistics would hold pandas and scikit-learn below the versions that users get.
$(READY): pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps lifelines scikit-survival
	touch $@
