# SPDX-License-Identifier: GPL-2.0-only

KDIR ?= /lib/modules/$(shell uname -r)/build

# What a build of the module needs, with dkms.conf, at these same relative paths.
KMOD_SOURCES := kmod/Kbuild kmod/probe include/uapi/linux/gpushare.h \
	$(filter-out %.mod.c kmod/probed.h,$(wildcard kmod/*.[ch]))

.PHONY: kmod clean-kmod
kmod:
	@test -e "$(KDIR)/Makefile" || { \
		echo "no kernel headers in $(KDIR): install linux-headers-$$(uname -r), or set KDIR" >&2; \
		exit 1; }
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)/kmod" modules

clean: clean-kmod
clean-kmod:
	cd kmod && rm -f *.ko *.mod *.mod.c *.o .*.o .*.cmd .*.d Module.symvers modules.order probed.h
