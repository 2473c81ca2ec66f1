# SPDX-License-Identifier: MIT
#
# python-package   builds the package for PYTHONPATH=$(B)/python; needs no network
# python           also makes $(VENV), with the package, the command and the tests' needs
# Other fragments may use $(VENV_READY) as a prerequisite, and $(VENV_PYTHON) to run.

PYTHON ?= python3
VENV ?= build/venv
VENV_READY := $(VENV)/test.ready
WITH_PACKAGE := PYTHONPATH=$(abspath $(B))/python
VENV_PYTHON := $(WITH_PACKAGE) $(VENV)/bin/python

PYTHON_CFLAGS = -isystem python/third_party \
	-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
EXTENSION := $(B)/python/gpushare/_core.abi3.so
EXTENSION_OBJECTS := $(patsubst %.c,$(B)/obj/%.o,$(wildcard python/ext/*.c))

.PHONY: python python-package

$(EXTENSION_OBJECTS): ALL_CFLAGS += -fPIC -fvisibility=hidden $(PYTHON_CFLAGS)

$(EXTENSION): $(EXTENSION_OBJECTS) $(LIB_A)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -shared -Wl,--exclude-libs,ALL -o $@ $^ $(LIB_LIBS)

python-package: $(EXTENSION)
	@ln -sfr $(filter-out %/__pycache__,$(wildcard python/gpushare/*)) $(<D)

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

# One of pyproject.toml's dependency groups.
$(VENV)/%.ready: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --group $*
	@touch $@

python: python-package $(B)/gpushare $(VENV_READY)
	echo $(abspath $(B))/python >$$(echo $(VENV)/lib/python3*/site-packages)/gpushare.pth
	ln -sfr $(B)/gpushare $(VENV)/bin/
