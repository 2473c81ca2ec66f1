# SPDX-License-Identifier: MIT
#
# PYTEST_FLAGS='-k pickle' picks some tests.

PYTEST = -m pytest -q $(PYTEST_FLAGS)
PYTHON_GPU_TESTS := $(wildcard tests/python/test_*gpu*.py)
PYTHON_OPTIONAL_TESTS := tests/python/test_ray.py tests/python/test_tensorflow.py \
	tests/python/test_frameworks.py
PYTHON_TESTS := $(filter-out $(PYTHON_GPU_TESTS) $(PYTHON_OPTIONAL_TESTS), \
	$(wildcard tests/python/test_*.py))

.PHONY: test-python test-gpu-python test-ray test-ray-needs test-tensorflow test-frameworks \
	test-oldest-torch test-newest-torch

test: test-python
test-python: python-package $(VENV_READY) $(FAKE_NVML)
	@scripts/need-packages cmake pkgconf python3
	@scripts/need-packages \
		$$(/usr/bin/python3 -c 'import sys; print("libpython3.%d-testsuite" % sys.version_info[1])')
	FAKE_NVML_DIR=$(abspath $(dir $(FAKE_NVML))) $(VENV_PYTHON) $(PYTEST) $(PYTHON_TESTS)

# Runs on the frameworks that $(PYTHON) already has, as they must suit the machine's driver.
GPU_SUITES += python
test-gpu-python: python-package $(if $(CUDA_HOME),$(B)/old-driver.so)
	OLD_DRIVER=$(abspath $(B))/old-driver.so $(WITH_PACKAGE) $(PYTHON) $(PYTEST) $(PYTHON_GPU_TESTS)

test-ray: | test-ray-needs
test-ray-needs:
	scripts/need-packages iproute2

# Too large for `make test`, so each has an environment of its own.
test-ray test-tensorflow test-frameworks: test-%: python-package
	$(MAKE) VENV=$(B)/venv-$* $(B)/venv-$*/$*.ready
	$(WITH_PACKAGE) $(B)/venv-$*/bin/python $(PYTEST) tests/python/test_$*.py

# The loader relies on PyTorch's internals, so it also runs on both ends of the supported range.
test-oldest-torch test-newest-torch: test-%: python-package
	$(MAKE) VENV=$(B)/venv-$* $(B)/venv-$*/$*.ready
	$(WITH_PACKAGE) $(B)/venv-$*/bin/python $(PYTEST) tests/python/test_tensors.py \
		$(filter tests/python/test_loader_%,$(PYTHON_TESTS))
