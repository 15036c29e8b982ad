dewar_layer(storage/index USES storage/parts storage/logged)
