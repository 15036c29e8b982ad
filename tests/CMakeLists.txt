# Each folder with *_test.cpp files is one program, build/tests/FOLDER_test, made of all the folder's
# sources. Under server/ each subfolder is one, such as build/tests/server_net_test. Each
# fuzz/NAME.cpp is the libFuzzer program build/tests/NAME.
find_package(Catch2 REQUIRED)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Optimising the tests' own code costs more time than it saves.
add_compile_options(-O0)
# Nor does it need the fuzzers' counters, or checks of its own arithmetic.
if(DEWAR_FUZZ)
  add_compile_options(-fno-sanitize=undefined,fuzzer-no-link)
endif()

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER sources EXCLUDE REGEX allocation_faults)
add_library(dewar_test_support STATIC ${sources})
target_include_directories(dewar_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(dewar_test_support PUBLIC PkgConfig::HIREDIS fmt::fmt Threads::Threads)
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS
  "DEWAR_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";DEWAR_BUILD_DIR=\"${PROJECT_BINARY_DIR}\"")
# This reads every key of a server, many times over.
set_source_files_properties(support/dataset.cpp support/connection.cpp PROPERTIES COMPILE_OPTIONS -O1)

add_library(dewar_allocation_faults OBJECT support/allocation_faults.cpp)
target_include_directories(dewar_allocation_faults PRIVATE ${PROJECT_SOURCE_DIR})
foreach(function malloc realloc posix_memalign mmap memkind_malloc memkind_posix_memalign)
  target_link_options(dewar_allocation_faults INTERFACE LINKER:--wrap=${function})
endforeach()

set(libraries dewar_server_startup dewar_client)

add_library(dewar_embedded_server STATIC server/support/embedded_server.cpp)
target_link_libraries(dewar_embedded_server PUBLIC dewar_test_support ${libraries})

file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp */*/*_test.cpp)
list(TRANSFORM test_files REPLACE "^(server/[^/]+|[^/]+)/.*" "\\1" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

foreach(folder IN LISTS folders)
  string(REPLACE / _ name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE dewar_test_support Catch2::Catch2WithMain)
  list(LENGTH sources count)
  if(count GREATER 3)
    target_precompile_headers(${name}_test PRIVATE support/catch.h support/server.h)
  endif()
  if(folder MATCHES "faults")
    target_link_libraries(${name}_test PRIVATE dewar_allocation_faults)
  endif()
  if(folder MATCHES "^(storage|proto)")
    target_link_libraries(${name}_test PRIVATE dewar_${CMAKE_MATCH_1})
  else()
    target_link_libraries(${name}_test PRIVATE dewar_embedded_server)
    add_dependencies(${name}_test dewar-server)
  endif()
  if(folder MATCHES "^(client|server/replication)$")
    add_dependencies(${name}_test dewar)
  endif()
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endforeach()

# The longest start first, so that none is left to run alone at the end.
set_tests_properties(crash server_replication storage PROPERTIES COST 100)

# These run thousands of times in the tests of failed allocations.
set_source_files_properties(server/support/embedded_server.cpp server_faults/sweep.cpp PROPERTIES
                            COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
if(DEWAR_SANITIZE)
  target_compile_definitions(server_faults_test PRIVATE DEWAR_SANITIZED)
  target_compile_definitions(crash_test PRIVATE DEWAR_SANITIZED)
endif()

# The crash simulation's inner loops do repay optimising.
set_source_files_properties(crash/disk.cpp crash/model.cpp PROPERTIES
                            COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT DEWAR_SANITIZE)
  target_compile_definitions(crash_test PRIVATE DEWAR_CRASH_IMAGES=100000)
endif()

# For the machine that scripts/test-dax boots.
pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET libpmem)
add_executable(dax-probe dax/probe.cpp)
target_link_libraries(dax-probe PRIVATE PkgConfig::PMEM)
# Its own build of dram.cpp has the system's allocator, as on Debian 13.
if(TARGET PkgConfig::MEMKIND)
  set(own_allocator ../storage/base/dram.cpp)
endif()
add_executable(server-without-memkind EXCLUDE_FROM_ALL ../server/main.cpp ${own_allocator})
target_link_libraries(server-without-memkind PRIVATE dewar_server_startup)

find_program(PYTHON3 python3)
if(PYTHON3)
  add_test(NAME differential COMMAND ${PYTHON3} -B
           ${CMAKE_CURRENT_SOURCE_DIR}/differential/differential.py $<TARGET_FILE:dewar-server>)
  set_tests_properties(differential PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endif()

# The system's Python comes first: it is the one that has the packaged redis-py and Django.
find_program(SYSTEM_PYTHON3 python3 HINTS /usr/bin)
if(SYSTEM_PYTHON3)
  add_test(NAME real_clients COMMAND ${SYSTEM_PYTHON3} -B -m unittest
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/real_clients)
  set_tests_properties(real_clients PROPERTIES TIMEOUT 900
                       ENVIRONMENT DEWAR_SERVER=$<TARGET_FILE:dewar-server>)
endif()

if(DEWAR_FUZZ)
  add_custom_target(fuzzers)
  file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
  foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE dewar_test_support ${libraries})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
  endforeach()
endif()
