dewar_layer(server/stats USES server/base)
