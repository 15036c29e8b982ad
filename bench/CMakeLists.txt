# Each NAME.cpp here is the program build/bench/NAME. support/ is what they share.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(dewar_bench_support STATIC ${sources})
target_link_libraries(dewar_bench_support PUBLIC Dewar::client fmt::fmt)
target_compile_definitions(dewar_bench_support PRIVATE DEWAR_BUILD_DIR="${PROJECT_BINARY_DIR}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dewar_bench_support dewar_storage)
endforeach()

target_link_libraries(scaling PRIVATE dewar_server_startup)
add_dependencies(find_bench cached-find dewar-server)
add_dependencies(journal_bench dewar-server)

find_package(CLI11 REQUIRED)
add_executable(load load/main.cpp load/requests.cpp)
target_include_directories(load PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(load PRIVATE fmt::fmt CLI11::CLI11)

# Each baseline is built in if it is installed.
file(GLOB sources CONFIGURE_DEPENDS storage/*.cpp)
add_executable(storage_bench ${sources})
target_link_libraries(storage_bench PRIVATE dewar_storage)
foreach(baseline libpmemobj libpmemblk libpmemkv memkind)
  pkg_check_modules(BASELINE_${baseline} QUIET IMPORTED_TARGET ${baseline})
  if(BASELINE_${baseline}_FOUND)
    target_compile_definitions(storage_bench PRIVATE DEWAR_HAVE_${baseline})
    target_link_libraries(storage_bench PRIVATE PkgConfig::BASELINE_${baseline})
  endif()
endforeach()
