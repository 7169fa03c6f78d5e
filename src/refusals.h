/* Standard C cannot end a scope with its block. There each macro is one unknown name, which the compiler then
 * shows as its message. */
#pragma once

#define STAGETIMER_LITERAL_(name, kind)                                                                      \
    stagetimer_in_standard_C_write_stagetimer_push_or_push_op_and_stagetimer_pop_
#define STAGETIMER_CALL_(name, ...) stagetimer_in_standard_C_write_stagetimer_push_and_stagetimer_pop_
#define STAGETIMER_SCOPEF_(...) stagetimer_in_standard_C_write_stagetimer_push_and_stagetimer_pop_
#define STAGETIMER_OPF_(name, ...) stagetimer_in_standard_C_write_stagetimer_push_op_and_stagetimer_pop_
#define STAGETIMER_STEP_(index) stagetimer_in_standard_C_write_stagetimer_push_step_and_stagetimer_pop_
#define STAGETIMER_FORWARD_(timer) stagetimer_in_standard_C_write_stagetimer_push_forward_and_stagetimer_pop_
#define STAGETIMER_USE_(request) stagetimer_in_standard_C_write_stagetimer_push_use_and_stagetimer_pop_
#define STAGETIMER_USE_BATCH_(requests, count) STAGETIMER_USE_(requests)
#define STAGETIMER_SUSPEND_DEVICE_() stagetimer_in_standard_C_move_STAGETIMER_SUSPEND_DEVICE_to_a_Cpp_file_
