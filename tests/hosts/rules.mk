# The library as a guest: failing calls, forks, jumps, exits, plugins and linkage. Everything here is built
# without optimization, which takes a fraction of the time.
HOSTS = $(BUILD)/tests/hosts
HOSTS_COMPILE = $(COMPILE) -O0 -g1 -U_FORTIFY_SOURCE
HOSTS_HEADERS = stagetimer.h $(wildcard tests/hosts/*.h tests/support/*.h)
# Two files are bare for their own build switches, and the plugin unless LINKAGE=extern gives it an implementation.
HOSTS_BARE = gzip embedded $(if $(filter extern,$(LINKAGE)),,plugin)
HOSTS_EXTERN = $(if $(filter $(HOSTS_BARE),$(basename $(@F))),,$(EXTERN))

$(HOSTS)/%.o: tests/hosts/%.c $(HOSTS_HEADERS)
	@mkdir -p $(@D)
	$(HOSTS_COMPILE) $(HOSTS_EXTERN) $(FLAGS) -c $< -o $@

# A host in which the library's calls to the system are watched.
WATCHED = $(patsubst %,$(HOSTS)/%.o,system heap host gzip tours fixtures $(if $(EXTERN),implementation)) $(HARNESS)
$(HOSTS)/gzip.o: FLAGS = $(ZLIB_FLAGS)
$(HOSTS)/fixtures.o $(HOSTS)/implementation.o: $(HOSTS)/%.o: tests/support/%.c $(HOSTS_HEADERS)
	@mkdir -p $(@D)
	$(HOSTS_COMPILE) $(HOSTS_EXTERN) -include tests/hosts/intercept.h -c $< -o $@
$(HOSTS)/full_%.o: tests/hosts/%.c $(HOSTS_HEADERS)
	@mkdir -p $(@D)
	$(HOSTS_COMPILE) $(EXTERN) -DTENTHS=10 -c $< -o $@
$(HOSTS)/failures: $(HOSTS)/failures_test.o
$(HOSTS)/watched: $(patsubst %,$(HOSTS)/%_test.o,fork jumps bounds streams neighbours cpu crowd clock harm hooks exits budget)
$(HOSTS)/full_size: $(patsubst %,$(HOSTS)/full_%_test.o,bounds streams fork hooks exits budget)
$(HOSTS)/failures $(HOSTS)/watched $(HOSTS)/full_size: $(WATCHED)
	$(COMPILE) $^ -o $@ $(LDFLAGS) $(ZLIB_LIBS)

# One plugin linked in three ways, and once more from another version of the header.
PLUGINS = $(patsubst %,$(HOSTS)/%.so,joined symbolic scripted other_version)
$(HOSTS)/plugin.o: FLAGS = -fPIC -fvisibility=hidden $(if $(filter extern,$(LINKAGE)),-DSTAGETIMER_IMPLEMENTATION)
$(HOSTS)/other/stagetimer.h: stagetimer.h tests/hosts/other_version.sed
	@mkdir -p $(@D)
	sed -f tests/hosts/other_version.sed $< > $@
$(HOSTS)/other_version.o: tests/hosts/plugin.c $(HOSTS)/other/stagetimer.h $(HOSTS_HEADERS)
	$(HOSTS_COMPILE) -iquote $(HOSTS)/other -fPIC -c $< -o $@
$(HOSTS)/joined.so $(HOSTS)/symbolic.so $(HOSTS)/scripted.so: $(HOSTS)/plugin.o tests/hosts/plugin.map
$(HOSTS)/other_version.so: $(HOSTS)/other_version.o
$(HOSTS)/symbolic.so: BINDING = -Wl,-Bsymbolic
$(HOSTS)/scripted.so: BINDING = -Wl,--version-script=tests/hosts/plugin.map
$(PLUGINS):
	$(COMPILE) -shared $(BINDING) $(filter %.o,$^) -o $@ $(LDFLAGS)
$(HOSTS)/plugins: $(HOSTS)/plugins_test.o $(FIXTURES) $(IMPLEMENTATION) | $(PLUGINS)
	$(COMPILE) -rdynamic $^ -o $@ $(LDFLAGS) -ldl

# A library that reads no variables, in a host that does; and fibers, which musl lacks.
$(HOSTS)/embedding: $(HOSTS)/embedding_test.o $(HOSTS)/embedded.o
$(HOSTS)/fibers: $(HOSTS)/fibers_test.o
$(HOSTS)/embedding $(HOSTS)/fibers: $(FIXTURES) $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(LDFLAGS)
TESTS += $(HOSTS)/embedding
INTEROP_TESTS += $(HOSTS)/fibers

$(HOSTS)/lifetime $(HOSTS)/privileges: %: %.o $(IMPLEMENTATION)
	$(COMPILE) $^ -o $@ $(LDFLAGS)
$(HOSTS)/lifetime_pic: tests/hosts/lifetime.c stagetimer.h
	@mkdir -p $(@D)
	$(HOSTS_COMPILE) -fPIC $< -o $@ $(LDFLAGS)
tests/hosts/lifetime_test.sh: | $(HOSTS)/lifetime $(HOSTS)/lifetime_pic
HOSTS_SCRIPTS = $(patsubst %,tests/hosts/%_test.sh,linkage modes privileges)
$(HOSTS_SCRIPTS): | stagetimer.h
tests/hosts/privileges_test.sh: | $(HOSTS)/privileges

TESTS += $(HOSTS)/failures $(HOSTS)/watched $(HOSTS)/plugins tests/hosts/lifetime_test.sh
INTEROP_TESTS += $(HOSTS)/full_size $(HOSTS_SCRIPTS)
