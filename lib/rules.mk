# SPDX-License-Identifier: MIT

LIB_INCLUDED := $(shell sed -n 's|^.include "\(.*\)"|lib/\1|p' lib/hot_path.c)
# LIB_CORE is the library less its CUDA seam, which tests replace.
LIB_CORE := $(patsubst %.c,$(B)/obj/%.o,$(filter-out lib/cuda% lib/keeper_main.c $(LIB_INCLUDED), \
	$(wildcard lib/*.c)))
LIB_SEAM := $(patsubst %.c,$(B)/obj/%.o,$(if $(CUDA_HOME), \
	$(filter-out lib/cuda_absent.c,$(wildcard lib/cuda*.c)),lib/cuda_absent.c))
LIB_A := $(B)/libgpushare.a
LIB_LIBS := $(CUDA_LIBS) -ldl
SONAME := libgpushare.so.0

$(LIB_CORE) $(LIB_SEAM): ALL_CFLAGS += -fPIC -fno-semantic-interposition
$(LIB_SEAM): ALL_CFLAGS += $(CUDA_CFLAGS)

$(B)/obj/lib/cuda_gather.o: lib/gather.ptx

# The keeper is a program of its own, with no CUDA, which the library carries as data.
KEEPER_CARRIER := $(B)/obj/lib/keeper_spawn.o
$(KEEPER_CARRIER): private ALL_CFLAGS += -fno-lto -Wa,-I$(B)/obj/lib
$(KEEPER_CARRIER): $(B)/obj/lib/gpushare-keeper
$(B)/obj/lib/gpushare-keeper: $(B)/obj/lib/keeper_main.o $(B)/obj/lib/cuda_absent.o \
		$(filter-out $(KEEPER_CARRIER),$(LIB_CORE))
	$(CC) $(ALL_LDFLAGS) -s -Wl,--gc-sections -o $@ $^ -ldl

$(LIB_A): $(LIB_CORE) $(LIB_SEAM)
	rm -f $@
	$(AR) rcs $@ $^

# nodelete: fork handlers and threads outlive a dlclose().
$(B)/libgpushare.so.$(VERSION): $(LIB_CORE) $(LIB_SEAM) lib/libgpushare.map
	$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete -Wl,-Bsymbolic-functions \
		-Wl,--version-script=lib/libgpushare.map -o $@ $(filter %.o,$^) $(LIB_LIBS)

$(B)/libgpushare.so: $(B)/libgpushare.so.$(VERSION)
	ln -sf $(<F) $(B)/$(SONAME)
	ln -sf $(SONAME) $@

all: $(B)/libgpushare.so
