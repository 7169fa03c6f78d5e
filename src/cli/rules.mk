# The `stagetimer` command.
CLI_SOURCES = $(wildcard src/cli/*/*.c)
CLI_HEADERS = $(wildcard src/cli/*/*.h) $(MODULES)
# Builds with and without zlib keep their objects apart, and the stamp relinks after a change between them.
CLI_BUILD = $(BUILD)/cli$(if $(HAVE_ZLIB),-zlib)
CLI_OBJECTS = $(CLI_SOURCES:src/cli/%.c=$(CLI_BUILD)/%.o)

all: $(BUILD)/stagetimer

$(BUILD)/stagetimer: $(CLI_OBJECTS) $(CLI_BUILD).stamp
	$(COMPILE) $(CLI_OBJECTS) -o $@ $(LDFLAGS) $(ZLIB_LIBS)

$(CLI_BUILD)/%.o: src/cli/%.c $(CLI_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) $(ZLIB_FLAGS) -c $< -o $@

$(CLI_BUILD).stamp:
	@mkdir -p $(@D) && rm -f $(BUILD)/cli*.stamp && touch $@

include bench/command/rules.mk
