dewar_layer(server/config USES server/base storage)
