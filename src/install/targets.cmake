# The two targets, for the header in stagetimer_INCLUDE_DIR. Both are imported, so that a project can export
# a library of its own that links them.
if(TARGET stagetimer::stagetimer)
    return()
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_library(stagetimer::stagetimer INTERFACE IMPORTED GLOBAL)
target_include_directories(stagetimer::stagetimer INTERFACE "${stagetimer_INCLUDE_DIR}")
target_link_libraries(stagetimer::stagetimer INTERFACE Threads::Threads)

# The functions are compiled in the user's build, with its flags, and only if something links them. Build
# switches go on this target: target_compile_definitions(stagetimer_once PUBLIC STAGETIMER_CUDA).
if(CMAKE_C_COMPILER_LOADED)
    set(stagetimer_ONCE_FILE "${CMAKE_CURRENT_BINARY_DIR}/stagetimer_once.c")
else()
    set(stagetimer_ONCE_FILE "${CMAKE_CURRENT_BINARY_DIR}/stagetimer_once.cc")
endif()
file(CONFIGURE OUTPUT "${stagetimer_ONCE_FILE}"
    CONTENT "#define STAGETIMER_IMPLEMENTATION\n#include \"stagetimer.h\"\n")
add_library(stagetimer_once STATIC EXCLUDE_FROM_ALL "${stagetimer_ONCE_FILE}")
set_target_properties(stagetimer_once PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(stagetimer_once INTERFACE STAGETIMER_EXTERN)
target_link_libraries(stagetimer_once PUBLIC stagetimer::stagetimer ${CMAKE_DL_LIBS})

add_library(stagetimer::once INTERFACE IMPORTED GLOBAL)
target_link_libraries(stagetimer::once INTERFACE stagetimer_once)
