# An engine that is installed as a static library. It gets the header FROM_FOLDER, or else from an installation.
cmake_minimum_required(VERSION 3.18)
project(engine C)

if(FROM_FOLDER)
    add_subdirectory(${FROM_FOLDER} stagetimer)
else()
    find_package(stagetimer REQUIRED)
endif()

add_library(engine STATIC ../app.c)
target_compile_definitions(engine PRIVATE main=run_engine)
target_link_libraries(engine ${LINKAGE} stagetimer::once)
install(TARGETS engine EXPORT engine ARCHIVE DESTINATION lib)
install(EXPORT engine FILE engine-config.cmake NAMESPACE engine:: DESTINATION lib/cmake/engine)
