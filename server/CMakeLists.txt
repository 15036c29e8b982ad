pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_extra)
pkg_check_modules(LUA REQUIRED IMPORTED_TARGET lua5.1)
pkg_check_modules(LZF REQUIRED IMPORTED_TARGET liblzf)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(dewar_server STATIC ${sources})
target_compile_definitions(dewar_server PUBLIC DEWAR_VERSION="${PROJECT_VERSION}")
target_link_libraries(dewar_server PUBLIC dewar_proto dewar_storage
                      PRIVATE PkgConfig::EVENT PkgConfig::LUA PkgConfig::LZF OpenSSL::SSL spdlog::spdlog)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
  add_executable(dewar-server main.cpp)
  target_link_libraries(dewar-server PRIVATE dewar_server)
  install(TARGETS dewar-server)
endif()
