pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET libpmem)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(dewar_storage STATIC ${sources})
target_include_directories(dewar_storage PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(dewar_storage PUBLIC Threads::Threads fmt::fmt PkgConfig::XXHASH
                      PRIVATE PkgConfig::PMEM)

# Debian's xxHash can choose SSE2, AVX2 or AVX-512 at run time.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES ${XXHASH_LINK_LIBRARIES})
check_cxx_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h DEWAR_HAVE_XXH_DISPATCH)
unset(CMAKE_REQUIRED_LIBRARIES)
if(DEWAR_HAVE_XXH_DISPATCH)
  target_compile_definitions(dewar_storage PRIVATE DEWAR_HAVE_XXH_DISPATCH)
endif()

# Sanitizers cannot see into memkind's heap, so those builds use the system allocator.
if(DEWAR_MEMKIND AND NOT DEWAR_SANITIZE)
  pkg_check_modules(MEMKIND IMPORTED_TARGET memkind)
  if(MEMKIND_FOUND)
    set_source_files_properties(dram.cpp PROPERTIES COMPILE_DEFINITIONS DEWAR_HAVE_MEMKIND)
    target_link_libraries(dewar_storage PRIVATE PkgConfig::MEMKIND)
  endif()
endif()
