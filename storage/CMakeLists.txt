pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET GLOBAL libpmem)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

foreach(folder base types logged pool space parts index engine eviction collections transactions)
  add_subdirectory(${folder})
endforeach()

dewar_layer(storage USES storage/transactions)
