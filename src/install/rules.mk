# `make shared`, `make install`, `make uninstall` and `make dist`.
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
LIBDIR ?= $(PREFIX)/lib
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
CMAKEDIR ?= $(LIBDIR)/cmake/stagetimer
VERSION = $(shell sed -n 's/^.define STAGETIMER_VERSION "\(.*\)"$$/\1/p' stagetimer.h)
RELEASE = stagetimer-$(VERSION)

# Callers allocate the public structs, so a new field in any of them needs a new number.
SONAME = libstagetimer.so.2
FOR_MACOS = $(findstring -apple-,$(shell $(CC) -dumpmachine))$(findstring macos,$(CC))
SONAME_FLAG = $(if $(FOR_MACOS),-install_name$(COMMA)@rpath/,-soname$(COMMA))$(SONAME)
COMMA = ,

.PHONY: shared install uninstall dist

shared: $(BUILD)/libstagetimer.so

$(BUILD)/libstagetimer.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

$(BUILD)/$(SONAME): stagetimer.h
	@mkdir -p $(@D)
	$(COMPILE) -DSTAGETIMER_IMPLEMENTATION -DSTAGETIMER_SHARED_LIBRARY_ $(ZLIB_FLAGS) -fPIC -shared \
	    -Wl,$(SONAME_FLAG) -include $< -x c /dev/null -o $@ $(LDFLAGS) $(ZLIB_LIBS)

# The paths go in through printf, since sed would take some characters for its own. pkg-config needs their
# spaces escaped.
install: stagetimer.h $(BUILD)/stagetimer $(BUILD)/$(SONAME)
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(LIBDIR)" \
	    "$(DESTDIR)$(PKGCONFIGDIR)" "$(DESTDIR)$(CMAKEDIR)"
	install -m 755 $(BUILD)/stagetimer "$(DESTDIR)$(BINDIR)/stagetimer"
	install -m 644 stagetimer.h "$(DESTDIR)$(INCLUDEDIR)/stagetimer.h"
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libstagetimer.so"
	{ printf '%s\n' "prefix=$(PREFIX)" "includedir=$(INCLUDEDIR)" | sed 's/ /\\ /g' && \
	    sed 's/@VERSION@/$(VERSION)/' src/install/stagetimer.pc.in; } > "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc"
	{ printf 'set(stagetimer_%s "%s")\n' CMAKEDIR "$(CMAKEDIR)" INCLUDEDIR "$(INCLUDEDIR)" && \
	    cat src/install/config.cmake.in src/install/targets.cmake; } \
	    > "$(DESTDIR)$(CMAKEDIR)/stagetimer-config.cmake"
	sed 's/@VERSION@/$(VERSION)/' src/install/config-version.cmake.in \
	    > "$(DESTDIR)$(CMAKEDIR)/stagetimer-config-version.cmake"
	chmod 644 "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc" "$(DESTDIR)$(CMAKEDIR)"/stagetimer-config*.cmake

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/stagetimer" "$(DESTDIR)$(INCLUDEDIR)/stagetimer.h" \
	    "$(DESTDIR)$(LIBDIR)/$(SONAME)" "$(DESTDIR)$(LIBDIR)/libstagetimer.so" \
	    "$(DESTDIR)$(PKGCONFIGDIR)/stagetimer.pc" "$(DESTDIR)$(CMAKEDIR)/stagetimer-config.cmake" \
	    "$(DESTDIR)$(CMAKEDIR)/stagetimer-config-version.cmake"
	-rmdir "$(DESTDIR)$(CMAKEDIR)"

# The files that git tracks, as they are now, in $(BUILD)/stagetimer-VERSION.tar.gz.
dist: stagetimer.h
	rm -rf $(BUILD)/dist && mkdir -p $(BUILD)/dist/$(RELEASE)
	git ls-files --error-unmatch . > $(BUILD)/dist/files
	tar -cf $(BUILD)/dist/files.tar -T $(BUILD)/dist/files
	tar -xf $(BUILD)/dist/files.tar -C $(BUILD)/dist/$(RELEASE)
	tar -czf $(BUILD)/$(RELEASE).tar.gz --owner=0 --group=0 --numeric-owner -C $(BUILD)/dist $(RELEASE)
	rm -rf $(BUILD)/dist
