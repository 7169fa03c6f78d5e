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
file(GENERATE OUTPUT "${stagetimer_ONCE_FILE}"
    CONTENT "#define STAGETIMER_IMPLEMENTATION\n#include \"stagetimer.h\"\n")
add_library(stagetimer_once STATIC EXCLUDE_FROM_ALL "${stagetimer_ONCE_FILE}")
set_target_properties(stagetimer_once PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(stagetimer_once INTERFACE STAGETIMER_EXTERN)
target_link_libraries(stagetimer_once PUBLIC stagetimer::stagetimer ${CMAKE_DL_LIBS})

# An engine that is a static library is installed without stagetimer_once, and its consumers may not have
# stagetimer at all. So the engine's archive gets its own copy of the functions. CMake also writes the real name
# of stagetimer::once into the engine's exported targets, so that name is a flag that does nothing when linking.
# For a consumer that has found stagetimer, the name is this target again.
add_library(-DSTAGETIMER_ONCE INTERFACE IMPORTED GLOBAL)
target_link_libraries(-DSTAGETIMER_ONCE INTERFACE stagetimer_once)
target_sources(-DSTAGETIMER_ONCE INTERFACE
    "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,STATIC_LIBRARY>:$<TARGET_OBJECTS:stagetimer_once>>")
add_library(stagetimer::once ALIAS -DSTAGETIMER_ONCE)
