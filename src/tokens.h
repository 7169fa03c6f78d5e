/* What the macros and their disabled forms both make of names. */
#pragma once

#define STAGETIMER_PASTE_(a, b) a##b
#define STAGETIMER_JOIN_(a, b) STAGETIMER_PASTE_(a, b)
/* A new name for a variable each time. Passed to a macro, it is one name throughout that macro. */
#define STAGETIMER_UNIQUE_ STAGETIMER_JOIN_(stagetimer_, STAGETIMER_JOIN_(__COUNTER__, _))
#define STAGETIMER_TEXT_OF_(name) ("" name "") /* must be a literal; STAGETIMER_SCOPEF takes any name */
