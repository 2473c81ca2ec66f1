# SPDX-License-Identifier: MIT

CLI_OBJECTS := $(patsubst %.c,$(B)/obj/%.o,$(wildcard cli/*.c))

$(B)/gpushare: $(CLI_OBJECTS) $(LIB_A)
	$(CC) $(ALL_LDFLAGS) -o $@ $^ $(LIB_LIBS)

all: $(B)/gpushare
