# SPDX-License-Identifier: MIT

SCALE_CASES := scale-counts scale-sizes command-start put get
.PHONY: bench-scale $(SCALE_CASES:%=bench-case-%)

bench-scale:
	+@MAKE='$(MAKE)' bench/run $(B)/bench-scale.tsv $(or $(CASES),scale-python $(SCALE_CASES))

$(B)/bench-scale: $(patsubst %.c,$(B)/obj/%.o,$(wildcard bench/scale/*.c)) $(BENCH_SUPPORT)
	$(CC) $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) $(SHARED_LDLIBS)

$(SCALE_CASES:%=bench-case-%): bench-case-%: $(B)/bench-scale $(B)/gpushare
	folder=$$(mktemp -d /dev/shm/gpushare-bench.XXXXXX) && \
		trap 'rm -rf "$$folder"' EXIT && trap 'exit 1' INT TERM && \
		cd "$$folder" && PATH='$(abspath $(B))':"$$PATH" bench-scale $*

.PHONY: bench-case-scale-python
bench-case-scale-python: python-package venv-test
	$(VENV_PYTHON) bench/python/scale.py
