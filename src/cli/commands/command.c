#include "command.h"

static const command *const commands[] = {&proton_command, &report_command, &merge_command, &compare_command,
                                          &check_command};

static NORETURN void print_and_stop(const char *text) {
    sink out = new_sink();
    stagetimer_put_(&out, text);
    print(&out, stdout);
    stop(EXIT_FINE);
}

static const char *overview(void) {
    sink list = new_sink();
    for (size_t i = 0; i < STAGETIMER_COUNT_(commands); i++) {
        stagetimer_putf_(&list, "  %s", commands[i]->name);
        stagetimer_put_repeated_(&list, " ", 9 - strlen(commands[i]->name));
        stagetimer_putf_(&list, "%s\n", commands[i]->summary);
    }
    return format("Usage: stagetimer COMMAND [OPTION...] FILE...\n\nCommands:\n%s\n"
                  "Examples:\n"
                  "  stagetimer report logs/run.trace.json.gz\n"
                  "  stagetimer compare main.log branch.log\n\n"
                  "A FILE of - is standard input. `stagetimer COMMAND --help` describes a command, and\n"
                  "--version prints the version. The exit status is 1 for a regression or a fault, and 2\n"
                  "for bad usage or unreadable input.\n",
                  text_of(&list));
}

static bool asks_for_help(const char *argument) {
    return !strcmp(argument, "--help") || !strcmp(argument, "-h");
}

static exit_status dispatch(char **arguments) {
    if (!arguments[0]) {
        fputs(overview(), stderr);
        return EXIT_UNUSABLE;
    }
    if (!strcmp(arguments[0], "--version")) {
        print_and_stop("stagetimer " STAGETIMER_VERSION "\n");
    }
    const bool help = asks_for_help(arguments[0]) || !strcmp(arguments[0], "help");
    if (help && !arguments[1]) {
        print_and_stop(overview());
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(commands); i++) {
        if (!strcmp(arguments[help], commands[i]->name)) {
            if (help) {
                print_and_stop(commands[i]->help);
            }
            return commands[i]->run(arguments + 1);
        }
    }
    fail("there is no command '%s'; see `stagetimer --help`", arguments[help]);
}

exit_status run_command(char **arguments) {
    return run_guarded(dispatch, arguments);
}

static const option *find_option(const command *self, const char *argument, const option *options) {
    const size_t length = strcspn(argument, "=");
    if (asks_for_help(argument)) {
        print_and_stop(self->help);
    }
    for (; options->name; options++) {
        if (strlen(options->name) == length && !strncmp(options->name, argument, length)) {
            return options;
        }
    }
    fail("%s has no option %s; see `stagetimer %s --help`", self->name, argument, self->name);
}

/* Takes "--name", "--name VALUE" or "--name=VALUE", and returns the last argument that it used. */
static char **take_option(const command *self, char **at, const option *found) {
    const char *equals = strchr(*at, '=');
    if (found->value) {
        *found->value = equals ? equals + 1 : *++at;
        if (!*found->value || !**found->value) {
            fail("%s needs a value; see `stagetimer %s --help`", found->name, self->name);
        }
    } else if (equals) {
        fail("%s takes no value%s", found->name,
             found->is_set ? "" : " after =; put a space before each file");
    } else if (found->is_set) {
        *found->is_set = true;
    }
    return at;
}

size_t parse_arguments(const command *self, char **arguments, const option *options, size_t least,
                       size_t most) {
    size_t count = 0;
    size_t standard_inputs = 0;
    bool only_files = false;
    for (char **at = arguments; *at; at++) {
        if (only_files || **at != '-' || !strcmp(*at, "-")) {
            standard_inputs += !strcmp(*at, "-");
            arguments[count++] = *at;
        } else if (!strcmp(*at, "--")) {
            only_files = true;
        } else {
            const option *found = find_option(self, *at, options);
            at = take_option(self, at, found);
            if (!found->value && !found->is_set) {
                arguments[count++] = (char *)found->name;
            }
        }
    }
    if (count < least || count > most) {
        fail("%s takes %s%zu file%s, not %zu; see `stagetimer %s --help`", self->name,
             least < most ? "at least " : "", least, plural(least), count, self->name);
    }
    if (standard_inputs > 1) {
        fail("standard input can be read only once");
    }
    return count;
}

int parse_choice(const char *name, const char *value, const char *choices) {
    const int choice = stagetimer_choice_(word_of(value), choices);
    if (choice < 0) {
        fail("%s is '%s', but must be one of %s", name, value, choices);
    }
    return choice;
}

int64_t parse_duration(const char *name, const char *value) {
    uint64_t ns = 0;
    if (strcmp(value, "0") != 0 && !stagetimer_parse_duration_(word_of(value), &ns)) {
        fail("%s is '%s', but must be a time with its unit, such as 500us, 1ms or 2s", name, value);
    }
    return (int64_t)ns;
}
