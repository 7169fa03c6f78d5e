# A program that links the installed engine. With USES_STAGETIMER it reads the engine's timer too.
cmake_minimum_required(VERSION 3.18)
project(consumer C)

find_package(engine REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE engine::engine)

if(USES_STAGETIMER)
    find_package(stagetimer REQUIRED)
    target_compile_definitions(consumer PRIVATE USES_STAGETIMER)
endif()
