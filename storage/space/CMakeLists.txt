dewar_layer(storage/space USES storage/pool)
