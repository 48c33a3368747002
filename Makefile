PYTHON ?= python3
VENV := .venv
UPSTREAM := .venv-upstream
PIP := $(VENV)/bin/python -m pip --quiet

.PHONY: demo test lint type upstream benchmark

demo: $(VENV)/.torch
	$(VENV)/bin/repro zipformer --smoke

test: $(VENV)/.all
	$(VENV)/bin/pytest -n auto $(ARGS)

lint: $(VENV)/.all
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/shellcheck -x legacy_sh/*.sh legacy_sh/shared/*.sh repro/trace/*.sh .ci/run

type: $(VENV)/.all
	$(VENV)/bin/mypy

benchmark: $(VENV)/.torch
	$(VENV)/bin/python benchmarks/dry_run.py
	$(VENV)/bin/python benchmarks/log_streaming.py
	$(VENV)/bin/python benchmarks/checks.py
	$(VENV)/bin/python benchmarks/listing.py

$(VENV)/.torch: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) install -c constraints.txt torch
	$(PIP) install -c constraints.txt -e '.[torch]'
	touch $@

$(VENV)/.all: $(VENV)/.torch
	$(PIP) install -c constraints.txt -e '.[torch,paddle,test,lint]'
	touch $@

# Real upstream packages for the tests. They cannot share our environment: verl needs an older
# transformers, and torch_npu without CANN breaks `import torch`.
upstream: $(addprefix $(UPSTREAM)/,$(addsuffix /.installed,verl verl-0.7.1 verl-0.9.1 torch-npu))

$(UPSTREAM)/verl/.installed: tests/verl-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip --quiet install -c constraints.txt torch
	$(@D)/bin/python -m pip --quiet install -r $<
	$(@D)/bin/python -m pip --quiet install --no-deps verl==0.6.1
	touch $@

$(UPSTREAM)/verl-%/.installed: | $(VENV)/.torch
	$(PIP) install --no-deps --no-compile --ignore-requires-python --upgrade --target $(@D) verl==$*
	touch $@

$(UPSTREAM)/torch-npu/.installed: | $(VENV)/.torch
	$(PIP) install --no-deps --no-compile --upgrade --target $(@D) torch_npu==2.13.0
	touch $@
