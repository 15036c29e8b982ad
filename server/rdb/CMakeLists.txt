dewar_layer(server/rdb LINKS PkgConfig::LZF)
