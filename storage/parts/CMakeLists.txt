dewar_layer(storage/parts USES storage/space)
