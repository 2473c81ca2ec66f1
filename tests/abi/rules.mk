# SPDX-License-Identifier: MIT
#
# The ABI that built programs rely on. Adding to it passes `make test-abi`, and any other change
# fails. `make abi-record` accepts today's.

ABI := $(B)/abi

.PHONY: test-abi abi-record abi-packages
test: test-abi

abi-packages:
	@scripts/need-packages abigail-tools

$(ABI)/constants: $(B)/libgpushare.so include/uapi/linux/gpushare.h tests/abi/describe | abi-packages
	tests/abi/describe include $< $(@D)

test-abi: $(ABI)/constants
	@tests/abi/compare tests/abi/record $(ABI)
	@tests/abi/notices-breaks $(ABI)

abi-record: $(ABI)/constants
	mkdir -p tests/abi/record
	cp $(addprefix $(ABI)/,constants library.abi device.abi) tests/abi/record
