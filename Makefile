# SPDX-License-Identifier: MIT
#
# Each folder's rules.mk adds its own targets. A fragment may use:
#   B                 the build folder; $(B)/obj/X.o is built from X.c
#   ALL_CFLAGS, ALL_LDFLAGS
#   LIB_A, LIB_LIBS   the static library and what it links against
#   CUDA_HOME         empty when there is no toolkit; CUDA_CFLAGS and CUDA_LIBS go with it
#   SANITIZE          a -fsanitize= list, for a sub-make with a B of its own
# and may add prerequisites to `all`, `test`, `lint`, `test-gpu`, `bench` and `bench-gpu`.

VERSION := $(shell sed -n 's/^.define GPUSHARE_VERSION "\(.*\)"/\1/p' include/gpushare.h)
B ?= build
CFLAGS ?= -O2 -g

CUDA_HOME ?= $(patsubst %/bin/nvcc,%,$(firstword \
	$(wildcard /usr/local/cuda/bin/nvcc) $(shell command -v nvcc)))
ifneq ($(CUDA_HOME),)
CUDA_CFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_HOME)/include))
CUDA_LIBS := -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -lrt
endif

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	$(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CFLAGS = -std=gnu11 -D_GNU_SOURCE -Iinclude -Iinclude/uapi -pthread $(WARNINGS) \
	$(SANITIZER) $(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZER) $(LDFLAGS)

.PHONY: all test lint test-gpu bench bench-gpu clean
.DELETE_ON_ERROR:
.SECONDARY:
all:

$(B)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

include lib/rules.mk
include $(filter-out lib/rules.mk,$(wildcard */rules.mk tests/*/rules.mk))
-include $(wildcard $(B)/obj/*/*.d $(B)/obj/*/*/*.d)

clean:
	rm -rf $(B)
