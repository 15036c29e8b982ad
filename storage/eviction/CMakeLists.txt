dewar_layer(storage/eviction USES storage/engine)
