# `make install`, `make uninstall` and `make dist`.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
PKGCONFIGDIR ?= $(PREFIX)/lib/pkgconfig
VERSION = $(shell sed -n 's/^.define STAGETIMER_VERSION "\(.*\)"$$/\1/p' stagetimer.h)
RELEASE = stagetimer-$(VERSION)

.PHONY: install uninstall dist

# pkg-config needs the spaces in a path escaped.
install: stagetimer.h $(BUILD)/stagetimer
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(PKGCONFIGDIR)"
	install -m 755 $(BUILD)/stagetimer "$(DESTDIR)$(BINDIR)/stagetimer"
	install -m 644 stagetimer.h "$(DESTDIR)$(INCLUDEDIR)/stagetimer.h"
	{ printf '%s\n' "prefix=$(PREFIX)" "includedir=$(INCLUDEDIR)" | sed 's/ /\\ /g' && \
	    sed 's/@VERSION@/$(VERSION)/' src/install/stagetimer.pc.in; } > "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc"
	chmod 644 "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc"

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/stagetimer" "$(DESTDIR)$(INCLUDEDIR)/stagetimer.h" \
	    "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc"

# The files that git tracks, as they are now, in $(BUILD)/stagetimer-VERSION.tar.gz.
dist: stagetimer.h
	rm -rf $(BUILD)/dist && mkdir -p $(BUILD)/dist/$(RELEASE)
	git ls-files --error-unmatch . > $(BUILD)/dist/files
	tar -cf $(BUILD)/dist/files.tar -T $(BUILD)/dist/files
	tar -xf $(BUILD)/dist/files.tar -C $(BUILD)/dist/$(RELEASE)
	tar -czf $(BUILD)/$(RELEASE).tar.gz --owner=0 --group=0 --numeric-owner -C $(BUILD)/dist $(RELEASE)
	rm -rf $(BUILD)/dist
