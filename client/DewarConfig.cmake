include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(PkgConfig)

pkg_check_modules(DEWAR_HIREDIS QUIET IMPORTED_TARGET hiredis)
if(NOT DEWAR_HIREDIS_FOUND)
  set(Dewar_FOUND FALSE)
  set(Dewar_NOT_FOUND_MESSAGE "Dewar's client library needs hiredis (libhiredis-dev)")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/DewarTargets.cmake)
