PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs model

demo: .venv/has-flexhall
	$(BIN)/flexhall demo

# Three processes keep two cores busy while some tests wait for servers.
test: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The API page imports every exported name, some of which need the extra `live`.
docs: .venv/has-live
	$(BIN)/python scripts/generate_reference.py

model: .venv/has-flexhall
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/build_model.sh build/model
	cp build/model/last.safetensors src/flexhall/bidding/surrogate/bundled.safetensors

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-flexhall: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/has-%: .venv/has-flexhall
	$(INSTALL) --editable '.[$*]'
	@touch $@
