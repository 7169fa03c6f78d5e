# A user's project, which gets the header FROM_FOLDER, FROM_URL, or else from an installation.
cmake_minimum_required(VERSION 3.18)
set(LANGUAGE C CACHE STRING "The project's only language")
project(app ${LANGUAGE})
set_source_files_properties(app.c PROPERTIES LANGUAGE ${LANGUAGE})

if(FROM_FOLDER)
    add_subdirectory(${FROM_FOLDER} stagetimer)
elseif(FROM_URL)
    include(FetchContent)
    FetchContent_Declare(stagetimer GIT_REPOSITORY ${FROM_URL} GIT_TAG main)
    FetchContent_MakeAvailable(stagetimer)
else()
    find_package(stagetimer ${WANTED} REQUIRED)
    find_package(stagetimer REQUIRED) # as another part of a project would
endif()

add_executable(bare app.c)
target_link_libraries(bare PRIVATE stagetimer::stagetimer)

add_executable(once app.c)
target_link_libraries(once PRIVATE stagetimer::once)

# An engine that is a shared library, and exports itself to its own users.
add_library(engine SHARED app.c)
target_link_libraries(engine PUBLIC stagetimer::once)
install(TARGETS engine EXPORT engine)
install(EXPORT engine DESTINATION lib/cmake/engine)

# The recipe of release 1.0.0.
if(FROM_URL)
    find_package(Threads REQUIRED)
    add_executable(without_targets app.c)
    target_include_directories(without_targets PRIVATE ${stagetimer_SOURCE_DIR})
    target_link_libraries(without_targets PRIVATE Threads::Threads)
endif()
