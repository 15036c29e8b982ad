dewar_layer(proto)
