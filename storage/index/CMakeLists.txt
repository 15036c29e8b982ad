dewar_layer(storage/index USES storage/space)
