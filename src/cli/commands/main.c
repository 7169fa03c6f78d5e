#include "command.h"

int main(int count, char **arguments) {
    return (int)run_command(arguments + (count > 0));
}
