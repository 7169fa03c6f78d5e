/* The commands, and the reading of their arguments. */
#pragma once
#include "src/cli/base/runtime.h"

typedef struct {
    const char *name, *summary, *help;
    exit_status (*run)(char **arguments);
} command;

extern const command proton_command, report_command, merge_command, compare_command, check_command;

/* An option with a value, or a switch. One that is neither divides the files: its very `name` stays among
 * them. A list of options ends with one that has no name. */
typedef struct {
    const char *name;
    const char **value;
    bool *is_set;
} option;

/* Runs the command line that follows the program's name. */
exit_status run_command(char **arguments);
/* Sets the options, moves the files to the front of `arguments`, and returns how many those are. */
size_t parse_arguments(const command *self, char **arguments, const option *options, size_t least,
                       size_t most);
/* The value's position among the comma-separated `choices`. */
int parse_choice(const char *name, const char *value, const char *choices);
int64_t parse_duration(const char *name, const char *value);
