/* The reader of logs: text in which requests' times stand among anything else. */
#pragma once
#include "src/cli/io/input.h"
#include "requests.h"

/* Fails unless the file has a request. */
run_log *log_read(input in);
