# SPDX-License-Identifier: MIT
#
# The module's tests run in QEMU guests. $(VM)/K holds kernel K (see fetch-kernel), $(VM)/K.modules
# what is built for it, and $(VM)/K.log its guest's console.

VM := $(B)/vm
VM_KERNELS ?= 6.1 6.12
VM_FLAVOUR_6.1 := amd64
VM_FLAVOUR_6.12 := 6.12-amd64
VM_MODULE_TESTS := $(patsubst tests/vm/guest/%.c,$(VM)/bin/%,$(wildcard tests/vm/guest/test_*.c))

.PHONY: test-vm lint-kmod vm-packages vm-always
test: test-vm
lint: lint-kmod

vm-packages:
	@scripts/need-packages qemu-system-x86 busybox-static cpio xz-utils libelf1 libcmocka-dev

$(VM)/%/vmlinuz: | vm-packages
	tests/vm/fetch-kernel $(VM_FLAVOUR_$*) $(@D)

$(VM)/%.modules/standin.ko: $(VM)/%/vmlinuz vm-always
	tests/vm/build-modules $(VM)/$* $(@D)

$(B)/obj/tests/vm/guest/%.o: ALL_CFLAGS += -DVERSION='"$(VERSION)"'
$(patsubst %.c,$(B)/obj/%.o,$(wildcard tests/vm/guest/*.c)): | vm-packages
$(VM)/bin/%: $(B)/obj/tests/vm/guest/%.o $(B)/obj/tests/vm/guest/guest.o
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -o $@ $^ -lcmocka

# FILE:PLACE pairs for make-root.
VM_FILES = $(VM)/$*/brd.ko:/ $(VM)/$*.modules/gpushare.ko:/ $(VM)/$*.modules/standin.ko:/ \
	$(VM_MODULE_TESTS:=:tests/module/)

$(VM)/%.log: $(VM)/%.modules/standin.ko $(VM_MODULE_TESTS)
	@tests/vm/make-root $(VM)/$*.root $(VM_FILES)
	tests/vm/boot $(VM)/$*/vmlinuz $(VM)/$*.root $@

test-vm: $(VM_KERNELS:%=$(VM)/%.log)
	@tests/vm/report $^

lint-kmod: $(VM)/6.12/vmlinuz
	@scripts/need-packages sparse
	tests/vm/build-modules $(VM)/6.12 $(VM)/lint.modules C=2 CF=-Wsparse-error
