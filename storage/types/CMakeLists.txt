dewar_layer(storage/types USES storage/base)
