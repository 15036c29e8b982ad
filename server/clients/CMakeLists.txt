dewar_layer(server/clients USES server/acl LINKS PkgConfig::XXHASH)
