dewar_layer(storage/logged USES storage/types)
