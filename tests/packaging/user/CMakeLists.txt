# A user's project, which fetches the header from the git repository at STAGETIMER_URL.
cmake_minimum_required(VERSION 3.18)
project(app C)

include(FetchContent)
FetchContent_Declare(stagetimer GIT_REPOSITORY ${STAGETIMER_URL} GIT_TAG main)
FetchContent_MakeAvailable(stagetimer)
find_package(Threads REQUIRED)

add_executable(app app.c)
target_include_directories(app PRIVATE ${stagetimer_SOURCE_DIR})
target_link_libraries(app PRIVATE Threads::Threads)
