pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core libevent_extra)
# Lua's C++ build runs destructors when it raises an error. The modules' .pc files would bring in
# the C build as well, so they are found by name.
pkg_check_modules(LUA REQUIRED IMPORTED_TARGET lua5.1-c++)
find_library(LUA_CJSON lua5.1-cjson REQUIRED)
find_library(LUA_BITOP lua5.1-bitop REQUIRED)
pkg_check_modules(LZF REQUIRED IMPORTED_TARGET liblzf)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

foreach(folder base config acl rdb stats clients dispatch lua transport net replication admin
               commands upgrade startup)
  add_subdirectory(${folder})
endforeach()

add_executable(dewar-server main.cpp)
target_link_libraries(dewar-server PRIVATE dewar_server_startup)
install(TARGETS dewar-server)
