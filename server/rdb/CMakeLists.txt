dewar_layer(server/rdb USES storage/types LINKS PkgConfig::LZF)
