# SPDX-License-Identifier: MIT

MAN_PAGES := $(addprefix $(B)/man/,gpushare.1 libgpushare.3 gpushare.4)
INSTALL_INPUTS := $(B)/gpushare $(B)/libgpushare.so $(MAN_PAGES)

.PHONY: man install uninstall deb
man: $(MAN_PAGES)

$(B)/man/gpushare.1: cli/gpushare.1.scd
$(B)/man/libgpushare.3: packaging/libgpushare.3.scd
$(B)/man/gpushare.4: packaging/gpushare.4.scd
$(MAN_PAGES):
	@mkdir -p $(@D)
	@command -v scdoc >/dev/null || scripts/need-packages scdoc
	scdoc <$^ >$@

# PREFIX, LIBDIR, DESTDIR and MODULE reach the script through the environment, as they were typed.
install: $(INSTALL_INPUTS)
	@packaging/install add $(B) $(VERSION) $(SONAME) $(KMOD_SOURCES)
	$(if $(CUDA_HOME),,@echo "No CUDA toolkit was found, so GPU calls will fail: set CUDA_HOME.")

uninstall:
	@packaging/install remove

# dpkg-buildpackage writes in and beside its source tree, so it gets a copy.
DEB_SOURCES = Makefile LICENSE dkms.conf $(KMOD_SOURCES) cli debian include lib packaging scripts \
	$(addprefix kmod/,LICENSE rules.mk 60-gpushare.rules gpushare.modprobe gpushare.modules-load \
	gpushare.sysusers)

deb:
	@scripts/need-packages build-essential debhelper dh-dkms scdoc
	rm -rf $(B)/deb
	mkdir -p $(B)/deb/gpushare-$(VERSION)
	cp -R --parents $(DEB_SOURCES) $(B)/deb/gpushare-$(VERSION)
	cd $(B)/deb/gpushare-$(VERSION) && env -u MAKEFLAGS \
		DEB_BUILD_OPTIONS="noautodbgsym $$DEB_BUILD_OPTIONS" dpkg-buildpackage --build=binary --no-sign
	@ls $(B)/deb/*.deb
