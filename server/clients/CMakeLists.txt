dewar_layer(server/clients USES server/base LINKS PkgConfig::XXHASH)
