dewar_layer(storage/engine USES storage/index)
