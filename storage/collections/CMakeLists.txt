dewar_layer(storage/collections USES storage/eviction)
