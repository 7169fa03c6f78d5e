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
    const char *text = "Usage: stagetimer COMMAND [OPTION...] FILE...\n\nCommands:\n";
    for (size_t i = 0; i < STAGETIMER_COUNT_(commands); i++) {
        text = format("%s  %-8s %s\n", text, commands[i]->name, commands[i]->summary);
    }
    return format("%s\n"
                  "Examples:\n"
                  "  stagetimer report logs/run.trace.json.gz\n"
                  "  stagetimer compare main.log branch.log\n\n"
                  "A FILE of - is standard input. `stagetimer COMMAND --help` describes a command, and\n"
                  "--version prints the version. The exit status is 1 for a regression or a fault, and 2\n"
                  "for bad usage or unreadable input.\n",
                  text);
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

/* Takes "--name", "--name VALUE" or "--name=VALUE", and returns the last argument that it used. */
static char **parse_option(const command *self, char **at, const option *options) {
    const size_t length = strcspn(*at, "=");
    const char *value = (*at)[length] ? *at + length + 1 : NULL;
    if (asks_for_help(*at)) {
        print_and_stop(self->help);
    }
    while (options->name && (strlen(options->name) != length || strncmp(options->name, *at, length) != 0)) {
        options++;
    }
    if (!options->name) {
        fail("%s has no option %s; see `stagetimer %s --help`", self->name, *at, self->name);
    }
    if (options->value) {
        *options->value = value ? value : *++at;
        if (!*options->value || !**options->value) {
            fail("%s needs a value; see `stagetimer %s --help`", options->name, self->name);
        }
    } else if (value) {
        fail("%s takes no value", options->name);
    } else {
        *options->is_set = true;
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
            at = parse_option(self, at, options);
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
