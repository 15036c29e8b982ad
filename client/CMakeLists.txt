pkg_check_modules(DEWAR_HIREDIS REQUIRED IMPORTED_TARGET hiredis)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dewar_client STATIC ${sources})
add_library(Dewar::client ALIAS dewar_client)
set_target_properties(dewar_client PROPERTIES EXPORT_NAME client POSITION_INDEPENDENT_CODE ON)
target_compile_features(dewar_client PUBLIC cxx_std_20)
target_include_directories(dewar_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(dewar_client PRIVATE PkgConfig::DEWAR_HIREDIS Threads::Threads)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Dewar)
write_basic_package_version_file(DewarConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS dewar_client EXPORT DewarTargets ARCHIVE COMPONENT client)
install(DIRECTORY include/dewar TYPE INCLUDE COMPONENT client)
install(EXPORT DewarTargets NAMESPACE Dewar:: DESTINATION ${package_dir} COMPONENT client)
install(FILES DewarConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/DewarConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT client)

add_library(dewar_example STATIC examples/example.cpp)
target_link_libraries(dewar_example PUBLIC Dewar::client)
foreach(example cached-cat cached-find journal)
  string(REPLACE - _ source ${example})
  add_executable(${example} examples/${source}.cpp)
  target_link_libraries(${example} PRIVATE dewar_example)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
# cached-find links the C++ runtime statically, because loading the shared one takes about as long
# as a whole warm search.
if(NOT DEWAR_SANITIZE)
  target_link_options(cached-find PRIVATE -static-libstdc++ -static-libgcc)
endif()

# The tool alone needs storage/, for the pool subcommands, and the RDB reader and TLS.
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS tool/*.cpp)
add_executable(dewar ${sources})
target_link_libraries(dewar PRIVATE Dewar::client dewar_storage dewar_server_rdb fmt::fmt
                                    CLI11::CLI11 OpenSSL::SSL)
# main.cpp is built with -O0, because optimising CLI11 takes longer than compiling all the rest.
set_source_files_properties(tool/main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_DEFINITIONS DEWAR_VERSION="${PROJECT_VERSION}")
install(TARGETS dewar)
