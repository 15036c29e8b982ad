pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET GLOBAL libpmem)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(URING REQUIRED IMPORTED_TARGET GLOBAL liburing)

foreach(folder base types logged pool space parts index engine eviction collections transactions)
  add_subdirectory(${folder})
endforeach()

dewar_layer(storage USES storage/transactions LINKS PkgConfig::URING)
