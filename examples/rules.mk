# SPDX-License-Identifier: MIT

# The worker calls CUDA itself, so it needs the toolkit.
EXAMPLES := $(addprefix $(B)/examples/,hello producer dispatcher $(if $(CUDA_HOME),worker) demo)

$(B)/examples/hello: $(B)/obj/examples/hello.o
$(B)/examples/producer $(B)/examples/dispatcher $(B)/examples/worker: \
	$(B)/examples/%: $(B)/obj/examples/pipeline/%.o
$(B)/examples/demo: $(addprefix $(B)/obj/examples/demo/,demo.o gpu.o)
$(EXAMPLES): $(LIB_A)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -o $@ $(filter %.o,$^) $(LIB_A) $(LIB_LIBS)

$(B)/obj/examples/pipeline/worker.o: ALL_CFLAGS += $(CUDA_CFLAGS)
$(B)/obj/examples/demo/gpu.o: examples/demo/checksum.ptx

.PHONY: examples demo demo-ptx
examples: $(EXAMPLES)

# FILE goes through the environment, unexpanded, so that any file name survives make and the shell.
unexport FILE
demo: export DEMO_FILE := $(value FILE)
demo: $(B)/examples/demo
	@case $$DEMO_FILE in "~/"*) DEMO_FILE=$$HOME$${DEMO_FILE#"~"} ;; esac; \
		$< $${DEMO_FILE:+"$$DEMO_FILE"}

# The result is committed, so that the demo builds with a C compiler alone.
demo-ptx:
	@mkdir -p $(B)
	clang -x cuda --cuda-device-only --cuda-gpu-arch=sm_50 --cuda-path=/nonexistent -nocudainc \
		-nocudalib -ffreestanding -O2 -S -o $(B)/checksum.ptx examples/demo/checksum.cu
	{ echo '// SPDX-License-Identifier: MIT'; echo '// Made from checksum.cu by `make demo-ptx`.'; \
		cat $(B)/checksum.ptx; } > examples/demo/checksum.ptx
