dewar_layer(storage/base LINKS Threads::Threads fmt::fmt PkgConfig::XXHASH)

# Debian's xxHash can choose SSE2, AVX2 or AVX-512 at run time.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES ${XXHASH_LINK_LIBRARIES})
check_cxx_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h DEWAR_HAVE_XXH_DISPATCH)
unset(CMAKE_REQUIRED_LIBRARIES)
if(DEWAR_HAVE_XXH_DISPATCH)
  target_compile_definitions(dewar_storage_base PRIVATE DEWAR_HAVE_XXH_DISPATCH)
endif()

# Sanitizers cannot see into memkind's heap, so those builds use the system allocator.
if(DEWAR_MEMKIND AND NOT DEWAR_SANITIZE)
  pkg_check_modules(MEMKIND IMPORTED_TARGET GLOBAL memkind)
  if(MEMKIND_FOUND)
    target_compile_definitions(dewar_storage_base PRIVATE DEWAR_HAVE_MEMKIND)
    # So that tests can link a server that has the other build of this one file.
    set_source_files_properties(dram.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    target_link_libraries(dewar_storage_base PRIVATE PkgConfig::MEMKIND)
  endif()
endif()
