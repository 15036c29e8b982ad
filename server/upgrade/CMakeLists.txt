dewar_layer(server/upgrade USES server/admin)
