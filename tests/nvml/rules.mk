# SPDX-License-Identifier: MIT

FAKE_NVML := $(B)/tests/nvml/libnvidia-ml.so.1

$(FAKE_NVML): tests/nvml/fake_nvml.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $<

$(B)/tests/unit-faked $(B)/tests/unit-crash $(B)/tests/stress test-cli: | $(FAKE_NVML)
