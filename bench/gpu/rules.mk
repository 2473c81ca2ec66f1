# SPDX-License-Identifier: MIT

HOST_MEMORY_CASES := h2d d2h h2d-3mb h2d-staged cold-start attach attach-huge restart open-pin \
	process-ram pin-stall small-to-gpu pipeline
BENCH_GPU_CASES += $(HOST_MEMORY_CASES)
.PHONY: $(HOST_MEMORY_CASES:%=bench-case-%)

ifeq ($(CUDA_HOME),)
$(HOST_MEMORY_CASES:%=bench-case-%): bench-case-%:
	@echo 'skipped $*: it needs the CUDA toolkit'
else
BENCH_GPU_OBJECTS := $(patsubst %.c,$(B)/obj/%.o,$(wildcard bench/gpu/*.c))
$(BENCH_GPU_OBJECTS): ALL_CFLAGS += $(CUDA_CFLAGS)

$(B)/bench-gpu: $(BENCH_GPU_OBJECTS) $(BENCH_GPU_SUPPORT)
	$(CC) $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) $(GPU_LDLIBS)

$(HOST_MEMORY_CASES:%=bench-case-%): bench-case-%: $(B)/bench-gpu
	$< $*
endif
