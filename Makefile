PYTHON ?= python3
VENV := .venv
UPSTREAM := .venv-upstream
# Compiling every module takes longer than the install, and most are never imported.
INSTALL := -m pip --quiet install --no-compile
PIP_INSTALL := $(VENV)/bin/python $(INSTALL)

.PHONY: demo test test-upstream lint type upstream benchmark

demo: $(VENV)/.torch
	@echo "Training a tiny model with the zipformer recipe ..."
	@$(VENV)/bin/repro zipformer --smoke >$(VENV)/demo.log 2>&1 || { cat $(VENV)/demo.log; exit 1; }
	@$(VENV)/bin/repro show last | sed -n '/^status/p; /^started/p; /^probe/p; /^$$/,$$p'
	@printf '%s\n' '' 'Next, after `. $(VENV)/bin/activate`:' \
		'  repro show last                          # all that was recorded' \
		'  repro verify python examples/train.py    # finds a planted bug' \
		'  repro run python YOUR_TRAINER.py         # or torchrun ..., or your script' \
		'  repro --help'

PYTEST := PYTHONDONTWRITEBYTECODE= $(VENV)/bin/pytest -n auto --dist loadgroup
test: $(VENV)/.all
	$(PYTEST) -m 'not (cpu or slow)' $(ARGS)

# Those that train with torch, Paddle, transformers, Lightning and verl, and the long ones.
test-upstream: $(VENV)/.all
	$(PYTEST) -m '(cpu or slow) and not thorough' $(ARGS)

lint: $(VENV)/.all
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/shellcheck -x legacy_sh/*.sh legacy_sh/shared/*.sh repro/trace/*.sh repro/protection/*.sh .ci/run

type: $(VENV)/.all
	$(VENV)/bin/mypy

benchmark: $(VENV)/.all
	$(VENV)/bin/python benchmarks/dry_run.py
	$(VENV)/bin/python benchmarks/log_streaming.py
	$(VENV)/bin/python benchmarks/listing.py
	$(VENV)/bin/python benchmarks/protection.py
	$(VENV)/bin/python benchmarks/probe.py
	$(VENV)/bin/python benchmarks/long_runs.py
	$(VENV)/bin/python benchmarks/grouping.py
	$(VENV)/bin/python benchmarks/checks.py
	$(VENV)/bin/python benchmarks/suite.py
	$(VENV)/bin/python benchmarks/saved_files.py
	$(VENV)/bin/python benchmarks/commands.py

$(VENV)/.torch: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) -c constraints.txt torch
	$(PIP_INSTALL) -c constraints.txt -e '.[torch]'
	touch $@

$(VENV)/.all: $(VENV)/.torch
	$(PIP_INSTALL) -c constraints.txt -e '.[torch,paddle,test,lint]'
	cp tests/support/quick_start.pth $(VENV)/lib/*/site-packages
	touch $@

# Real upstream packages for the tests. They cannot share our environment: verl needs an older
# transformers, and torch_npu without CANN breaks `import torch`.
RELEASES := transformers-4.45.2 transformers-4.46.3 accelerate-1.14.0 accelerate-1.15.0
upstream: $(addprefix $(UPSTREAM)/,$(addsuffix /.installed,verl verl-0.7.1 verl-0.9.1 torch-npu kubernetes bubblewrap actionlint trackers icefall deepspeed megatron trl $(RELEASES)))

$(UPSTREAM)/verl/.installed: tests/verl-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) -c constraints.txt torch
	$(@D)/bin/python $(INSTALL) -r $<
	$(@D)/bin/python $(INSTALL) --no-deps verl==0.6.1
	cp tests/support/quick_start.pth $(@D)/lib/*/site-packages
	touch $@

WITH_VERL_0.9.1 := transformers==5.5.3 huggingface_hub==1.33.0
$(UPSTREAM)/verl-%/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --no-deps --ignore-requires-python --upgrade --target $(@D) verl==$* $(WITH_VERL_$*)
	touch $@

# The releases before and after two real bugs, each with what it needs. They go on PYTHONPATH.
# Only protected runs import them, and those keep no bytecode.
COMPILE_THE_TRAINER = PYTHONDONTWRITEBYTECODE= PYTHONPATH=$(@D) $(VENV)/bin/python -c 'from transformers import LlamaForCausalLM, Trainer'
OF_REQUESTS := requests urllib3 idna charset-normalizer certifi
$(UPSTREAM)/transformers-%/.installed: | $(VENV)/.all
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D) transformers==$* accelerate==1.1.1 huggingface_hub==0.26.2 tokenizers==0.20.3 $(OF_REQUESTS)
	$(COMPILE_THE_TRAINER)
	touch $@

$(UPSTREAM)/accelerate-%/.installed: | $(VENV)/.all
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D) accelerate==$* transformers==4.57.1 huggingface_hub==0.35.3 tokenizers==0.22.1 $(OF_REQUESTS)
	$(COMPILE_THE_TRAINER)
	touch $@

# What icefall's trainer imports, but for k2. Only the tests that are given a checkout need it.
$(UPSTREAM)/icefall/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D) lhotse==1.33.0 audioread soundfile cffi pycparser cytoolz toolz \
		intervaltree sortedcontainers tabulate kaldialign sentencepiece pypinyin tensorboard absl-py grpcio markdown \
		werkzeug urllib3 six
	touch $@

$(UPSTREAM)/deepspeed/.installed: | $(VENV)/.all
	$(PIP_INSTALL) --upgrade --target $(@D) hjson py-cpuinfo msgpack einops pydantic
	DS_ACCELERATOR=cpu DS_BUILD_OPS=0 $(PIP_INSTALL) --no-deps --upgrade --target $(@D) deepspeed==0.20.4
	PYTHONDONTWRITEBYTECODE= PYTHONPATH=$(@D) DS_ACCELERATOR=cpu $(VENV)/bin/python -c 'import deepspeed'
	touch $@

$(UPSTREAM)/megatron/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D) megatron-core==0.16.1
	touch $@

# The probe knows a library by the name of its folder.
$(UPSTREAM)/trl/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D)/site-packages trl==1.21.0
	touch $@

$(UPSTREAM)/trackers/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --upgrade --target $(@D) wandb==0.32.0 mlflow-skinny==3.19.0
	touch $@

$(UPSTREAM)/torch-npu/.installed: | $(VENV)/.torch
	$(PIP_INSTALL) --no-deps --upgrade --target $(@D) torch_npu==2.13.0
	touch $@

$(UPSTREAM)/kubernetes/.installed: | $(UPSTREAM)/bubblewrap/.installed
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge kubernetes-server kubernetes-client etcd
	touch $@

$(UPSTREAM)/actionlint/.installed: | $(UPSTREAM)/kubernetes/.installed
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge actionlint
	touch $@

# The original scripts run only in a sandbox, which needs a newer bubblewrap than Debian's.
$(UPSTREAM)/bubblewrap/.installed:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge 'bubblewrap>=0.11'
	touch $@
