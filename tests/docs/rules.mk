# SPDX-License-Identifier: MIT

.PHONY: test-docs test-gpu-docs
test: test-docs
GPU_SUITES += docs
test-docs test-gpu-docs: all
	CUDA_LIBS='$(CUDA_LIBS)' tests/docs/run $(B) $(CC) $(ALL_CFLAGS) $(CUDA_CFLAGS)
