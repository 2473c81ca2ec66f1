# SPDX-License-Identifier: MIT

DEVICE_CASES := device-stream device-open
BENCH_GPU_CASES += $(DEVICE_CASES)
.PHONY: $(DEVICE_CASES:%=bench-case-%)

$(DEVICE_CASES:%=bench-case-%): bench-case-device-%: python-package
	$(WITH_PACKAGE) $(PYTHON) bench/python/device_$*.py
