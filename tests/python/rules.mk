# SPDX-License-Identifier: MIT
#
# PYTEST_FLAGS='-k pickle' picks some tests.

PYTEST = -m pytest -q $(PYTEST_FLAGS)
PYTHON_GPU_TESTS := $(wildcard tests/python/test_*gpu*.py)
PYTHON_OPTIONAL_TESTS := tests/python/test_ray.py tests/python/test_tensorflow.py

.PHONY: test-python test-gpu-python test-ray test-tensorflow

test: test-python
test-python: python-package $(VENV_READY)
	$(VENV_PYTHON) $(PYTEST) $(filter-out $(PYTHON_GPU_TESTS) $(PYTHON_OPTIONAL_TESTS), \
		$(wildcard tests/python/test_*.py))

# Runs on the frameworks that $(PYTHON) already has, as they must suit the machine's driver.
GPU_SUITES += python
test-gpu-python: python-package
	$(WITH_PACKAGE) $(PYTHON) $(PYTEST) $(PYTHON_GPU_TESTS)

# Too large for `make test`, so each has an environment of its own.
test-ray test-tensorflow: test-%: python-package
	$(MAKE) VENV=$(B)/venv-$* $(B)/venv-$*/$*.ready
	$(WITH_PACKAGE) $(B)/venv-$*/bin/python $(PYTEST) tests/python/test_$*.py
