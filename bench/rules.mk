# SPDX-License-Identifier: MIT
#
# `make bench` makes bench-case-NAME for each of BENCH_CASES, one at a time, and `make bench-gpu`
# for each of BENCH_GPU_CASES. CASES=... picks some. A case prints its result lines (see
# bench/method.h) or "skipped NAME: REASON"; bench/targets.tsv has the ratios to meet.

bench:
	+@MAKE='$(MAKE)' bench/run $(B)/bench.tsv $(or $(CASES),$(BENCH_CASES))
bench-gpu:
	+@MAKE='$(MAKE)' bench/run $(B)/bench-gpu.tsv $(or $(CASES),$(BENCH_GPU_CASES))

BENCH_SUPPORT := $(B)/obj/bench/method.o $(B)/obj/tests/gpu/support.o $(B)/libgpushare.so
BENCH_GPU_SUPPORT := $(BENCH_SUPPORT) $(B)/obj/tests/gpu/gpu.o $(B)/obj/tests/gpu/kernels.o

include $(wildcard bench/*/rules.mk)
