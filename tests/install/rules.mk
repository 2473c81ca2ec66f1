# SPDX-License-Identifier: MIT

.PHONY: test-install
test: test-install
test-install: $(INSTALL_INPUTS)
	@scripts/need-packages python3-pytest python3-yaml pkgconf cmake g++
	B=$(B) /usr/bin/python3 -m pytest -q -rs -p no:cacheprovider -c /dev/null \
		--rootdir tests/install tests/install $(PYTEST_FLAGS)
