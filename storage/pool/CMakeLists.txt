dewar_layer(storage/pool USES storage/base LINKS PkgConfig::PMEM)
