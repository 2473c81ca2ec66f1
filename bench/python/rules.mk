# SPDX-License-Identifier: MIT
#
# Read before python/rules.mk, so the prerequisites are phony targets of that file.

LOADER_CASES := loader-4 loader-12 loader-new-workers loader-tiny loader-resnet
BENCH_CASES += python-latency python-queue
BENCH_GPU_CASES += $(LOADER_CASES)
.PHONY: $(addprefix bench-case-,python-latency python-queue $(LOADER_CASES))

bench-case-python-latency: python-package venv-bench
	$(VENV_PYTHON) bench/python/latency.py
bench-case-python-queue: python-package venv-test
	$(VENV_PYTHON) bench/python/tensor_queue.py

$(LOADER_CASES:%=bench-case-%): bench-case-%: python-package
	$(WITH_PACKAGE) $(PYTHON) bench/python/loader.py $*
