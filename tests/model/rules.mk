# SPDX-License-Identifier: MIT

.PHONY: test-model
test: test-model
test-model:
	scripts/need-packages spin
	tests/model/run $(B)/model
