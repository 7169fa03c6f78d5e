# For add_subdirectory and FetchContent. The project's own build is the Makefile.
cmake_minimum_required(VERSION 3.18...3.31)
project(stagetimer LANGUAGES C)

set(stagetimer_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}")
include(src/install/targets.cmake)
